"""What a thread's actor can be asked to do."""

from msgspec import Struct

from gateway.domain.events import TaskQueued


class QueueTask(Struct, frozen=True):
    request: TaskQueued  # the event to write, if the rules allow it


class CancelTask(Struct, frozen=True):
    task_id: str
    call_id: str


class CloseThread(Struct, frozen=True):
    discard: bool
    call_id: str


class ApplyThread(Struct, frozen=True):
    revision: str
    call_id: str


class Advance(Struct, frozen=True):
    """Start whatever is next."""

    child_ended: bool = False


Command = QueueTask | CancelTask | CloseThread | ApplyThread | Advance
