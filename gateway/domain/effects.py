"""What should be happening in a state. The thread's actor makes the world match it.

An effect is wanted for as long as it is listed. It reports back with commands, whose events take
it off the list. After a crash the replayed state lists the same effects, so that is the recovery.
"""

from msgspec import Struct

from gateway.domain.states import State, Task


class RunTask(Struct, frozen=True):
    """Wait for a turn and run the task, or attach to it if it has started."""

    task_id: str


class StopTask(Struct, frozen=True):
    task_id: str


class EditCopy(Struct, frozen=True):
    """Edit or refresh the copy, or undo such a change that a crash cut off."""


class ApplyChanges(Struct, frozen=True):
    """Bring the copy's changes into the project, or settle an apply that a crash cut off."""


class InspectCopy(Struct, frozen=True):
    """Find out whether closing the thread would lose anything."""

    is_idle: bool


class RemoveCopy(Struct, frozen=True):
    pass


Effect = RunTask | StopTask | EditCopy | ApplyChanges | InspectCopy | RemoveCopy


def effects(state: State) -> list[Effect]:
    """Return what should be under way."""
    wanted: list[Effect] = []
    if task := current_task(state):
        wanted.append(RunTask(task.task_id))
        if task.phase == "stopping":
            wanted.append(StopTask(task.task_id))
    match state.thread_phase:
        case "editing":
            wanted.append(EditCopy())
        case "applying":
            wanted.append(ApplyChanges())
        case "closing" if not state.unfinished:
            wanted.append(InspectCopy(is_idle=True))
        case "closing" if any(task.phase != "stopping" for task in state.unfinished):
            wanted.append(InspectCopy(is_idle=False))
        case "closed" if state.thread and state.thread.isolation == "copy":
            wanted.append(RemoveCopy())
    return wanted


def current_task(state: State) -> Task | None:
    """Return the task that is running, or else the one that may start next."""
    task = next(iter(state.unfinished), None)
    may_start = state.thread_phase in ("new", "open")
    return task if task and (task.started or may_start) else None
