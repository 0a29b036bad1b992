"""What is known about a task and a thread: nothing but the fold of their events."""

from msgspec import Struct

from gateway.domain.events import ApplyStarted, ProcessSpawned, TaskFinished, TaskQueued
from gateway.domain.values import Step, TaskStatus, ThreadStatus, Usage


class Stamp(Struct, frozen=True):
    """Where and when an event joined the log."""

    seq: int
    at: str
    hash: str


class Task(Struct, frozen=True):
    request: TaskQueued
    queued: Stamp
    latest: Stamp
    started_at: str | None = None
    process: ProcessSpawned | None = None
    tree_before: str | None = None
    last_step: Step | None = None
    outcome: TaskFinished | None = None
    finished_at: str | None = None

    @property
    def task_id(self) -> str:
        return self.request.task_id

    @property
    def status(self) -> TaskStatus:
        if self.outcome:
            return self.outcome.status
        return "running" if self.started_at else "queued"


class Thread(Struct, frozen=True):
    thread_id: str
    project_id: str
    project_path: str
    cwd: str
    agent: str
    adapter: str
    isolation: str
    title: str
    opened: Stamp
    updated_at: str
    status: ThreadStatus = "open"
    task_count: int = 0
    unfinished: tuple[str, ...] = ()  # task ids, in the order they run
    failed_seq: int = 0  # tasks queued before this event were behind one that failed
    usage: Usage = Usage()
    provider_session_id: str | None = None
    session_total: Usage | None = None  # None until the provider has reported on this session
    # With a copy:
    around_setup: tuple[str, ...] = ()  # the trees before and after it, if they differ
    baseline: str | None = None  # the tree that its unapplied changes are counted from
    applying: ApplyStarted | None = None
    applied: ApplyStarted | None = None  # the last apply, until another task is queued


class State(Struct, frozen=True):
    """All that one event can change: a task and its thread."""

    task: Task | None = None
    thread: Thread | None = None
