"""State and command in; an event, nothing to do (None), or a refusal out."""

from datetime import datetime, timedelta

from gateway.domain import events as ev
from gateway.domain.commands import ApplyThread, CancelTask, CloseThread, QueueTask
from gateway.domain.states import Task, Thread
from gateway.domain.values import TaskError, TaskFailure
from gateway.errors import Refusal
from gateway.settings import Agent, Settings

CHECK_JOIN_WINDOW = timedelta(seconds=5)
LONGEST_WAIT = timedelta(days=1)


def repeat_of(
    request: ev.TaskQueued, keyed: Task | None, alike: list[Task], now: datetime
) -> Task | None:
    """The task that a request repeats.

    `keyed` is the task that has its key, and `alike` the unfinished ones with its fingerprint.
    """
    if request.repeat_key:
        if keyed and keyed.request.fingerprint != request.fingerprint:
            raise Refusal(
                "conflict",
                f"This idempotency_key was used for task {keyed.task_id} with other arguments. "
                "Use a new key for a new task.",
            )
        return keyed
    for task in alike:
        # Files change, so a check that began a while ago no longer answers the question.
        began = datetime.fromisoformat(task.started_at) if task.started_at else now
        if request.kind == "agent" or now - began <= CHECK_JOIN_WINDOW:
            return task
    return None


def check_room(queued: int, limit: int) -> None:
    if queued >= limit:
        raise Refusal(
            "limit",
            f"The queue is full ({limit} tasks are waiting). "
            "Wait for one with await_task, or cancel some, then try again.",
        )


def queue_task(thread: Thread | None, command: QueueTask, *, closing: bool) -> ev.TaskQueued:
    if thread and (closing or thread.status == "closed"):
        message = f"Thread {thread.thread_id} is closed. Start a new one with create_task."
        raise Refusal("conflict", message)
    return command.request


def cancel_waiting(thread: Thread, command: CancelTask) -> ev.TaskFinished | None:
    if command.task_id not in thread.unfinished:
        return None
    return ev.TaskFinished(command.task_id, "cancelled", call_id=command.call_id)


def close_thread(thread: Thread, command: CloseThread) -> ev.ThreadClosed | None:
    if thread.status == "closed":
        return None
    return ev.ThreadClosed(
        thread.thread_id, thread.project_id, command.discard, call_id=command.call_id
    )


def needs_applying(thread: Thread, command: ApplyThread) -> bool:
    """False for a repeat of the last apply."""
    if thread.isolation != "copy":
        message = "This thread has no copy: its agent works in the project itself."
        raise Refusal("invalid_argument", message)
    if thread.unfinished:
        message = f"The thread is busy. Await {thread.unfinished[-1]}, then review its diff."
        raise Refusal("conflict", message)
    return not (thread.applied and thread.applied.revision == command.revision)


def skip_after_failure(task: Task, thread: Thread) -> ev.TaskFinished | None:
    """A follow-up was written for a turn that was going to succeed; don't run it after another."""
    if task.queued.seq > thread.failed_seq:
        return None
    message = (
        "It was queued behind a task of this thread that failed, timed out or was interrupted. "
        "Look at that task, then send this prompt again with resume_thread."
    )
    return ev.TaskFinished(task.task_id, "failed", TaskError("predecessor_failed", message))


def agent_for(thread: Thread, settings: Settings) -> Agent:
    """The thread's agent, provided that the config still means what it did at the start."""
    try:
        project = settings.project(thread.project_id)
        agent = settings.agent(thread.project_id, thread.agent)
    except Refusal as refusal:
        raise TaskFailure("config_changed", f"The config has changed. {refusal.message}") from None
    for what, then, now in (
        ("project's path", thread.project_path, str(project.path)),
        ("agent's adapter", thread.adapter, agent.adapter),
        ("agent's isolation", thread.isolation, agent.isolation),
    ):
        if then != now:
            message = f"The {what} has changed since this thread began. Use create_task."
            raise TaskFailure("config_changed", message)
    return agent


def survives_restart(task: Task, now: datetime) -> bool:
    """A task that started is never run again, and neither is one that its sender has forgotten."""
    return task.status == "queued" and now - datetime.fromisoformat(task.queued.at) < LONGEST_WAIT
