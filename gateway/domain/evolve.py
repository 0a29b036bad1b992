"""State and event in, state out.

    queued ──► running ──► succeeded | failed | cancelled | timed_out | interrupted
       └─────────────────►

An event that fits no transition, such as one about a finished or unknown task, changes nothing.
The gateway writes none, but a log that `repair` has salvaged may hold them, and must still open.
"""

from collections.abc import Callable

from msgspec.structs import replace

from gateway.domain import events as ev
from gateway.domain.states import Stamp, State, Task, Thread
from gateway.domain.values import Step

TITLE_LENGTH = 80


def state_before(
    event: ev.Event,
    find_task: Callable[[str], Task | None],
    find_thread: Callable[[str], Thread | None],
) -> State:
    """Look up the task and the thread that an event is about."""
    if isinstance(event, ev.ThreadEvent):
        return State(thread=find_thread(event.thread_id))
    if isinstance(event, ev.TaskEvent):
        task = find_task(event.task_id)
        request = task.request if task else event
        thread_id = request.thread_id if isinstance(request, ev.TaskQueued) else None
        return State(task, find_thread(thread_id) if thread_id else None)
    return State()


def evolve(state: State, event: ev.Event, stamp: Stamp) -> State:
    task, thread = state.task, state.thread
    if isinstance(event, ev.TaskQueued):
        if task:
            return state
        task = Task(event, queued=stamp, latest=stamp)
        thread = thread or _opened(event, stamp)
    elif isinstance(event, ev.TaskEvent):
        if task is None or task.outcome:
            return state
        task = _evolve_task(replace(task, latest=stamp), event, stamp.at)
    if thread:
        thread = _evolve_thread(replace(thread, updated_at=stamp.at), event, stamp.seq)
    return State(task, thread)


def _opened(event: ev.TaskQueued, stamp: Stamp) -> Thread | None:
    if not (event.thread_id and event.agent and event.adapter):
        return None
    return Thread(
        thread_id=event.thread_id,
        project_id=event.project_id,
        project_path=event.project_path,
        cwd=event.cwd,
        agent=event.agent,
        adapter=event.adapter,
        isolation=event.isolation,
        title=" ".join(event.prompt.opening.split())[:TITLE_LENGTH],
        opened=stamp,
        updated_at=stamp.at,
    )


def _evolve_task(task: Task, event: ev.TaskEvent, at: str) -> Task:
    match event:
        case ev.TaskStarted():
            return replace(task, started_at=at)
        case ev.SnapshotTaken():
            return replace(task, tree_before=event.tree)
        case ev.ProcessSpawned():
            return replace(task, process=event)
        case ev.StepRecorded():
            return replace(task, last_step=Step(at, event.kind, event.text))
        case ev.TaskFinished():
            return replace(task, outcome=event, finished_at=at)
    return task


def _evolve_thread(thread: Thread, event: ev.Event, seq: int) -> Thread:
    match event:
        case ev.TaskQueued():
            unfinished = (*thread.unfinished, event.task_id)
            return replace(
                thread, task_count=thread.task_count + 1, unfinished=unfinished, applied=None
            )
        case ev.TaskStarted() | ev.SessionBound():
            if event.provider_session_id != thread.provider_session_id:
                session = event.provider_session_id
                return replace(thread, provider_session_id=session, session_total=None)
        case ev.TaskFinished():
            return replace(
                thread,
                unfinished=tuple(other for other in thread.unfinished if other != event.task_id),
                failed_seq=seq if _stops_followers(event) else thread.failed_seq,
                usage=thread.usage + event.usage,
                session_total=event.session_total or thread.session_total,
            )
        case ev.CopyPrepared():
            around = (event.tree_before_setup, event.tree) if event.tree_before_setup else ()
            return replace(thread, around_setup=around, baseline=event.tree)
        case ev.ApplyStarted():
            return replace(thread, applying=event)
        case ev.ApplyFinished() if thread.applying and event.problem is None:
            return replace(
                thread, baseline=thread.applying.tree, applied=thread.applying, applying=None
            )
        case ev.ApplyFinished():
            return replace(thread, applying=None)
        case ev.ThreadClosed():
            return replace(thread, status="closed")
    return thread


def _stops_followers(event: ev.TaskFinished) -> bool:
    # A follower's own failure must not spread to a task that was sent after the real one.
    if event.error and event.error.code == "predecessor_failed":
        return False
    return event.status in ("failed", "timed_out", "interrupted")
