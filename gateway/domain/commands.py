"""What can be asked of a thread. Callers send the first group, and effects report with the rest."""

from datetime import datetime

from msgspec import Struct

from gateway.domain.values import (
    Changes,
    FinalStatus,
    FoundStep,
    Output,
    Program,
    Purpose,
    Session,
    TaskError,
    TaskKind,
    Text,
    Usage,
)
from gateway.errors import RefusalCode


class TaskCommand(Struct, frozen=True):
    task_id: str


# From callers and the supervisor


class QueueTask(TaskCommand, frozen=True):
    """Accept a task. The fields are those of `TaskQueued`."""

    kind: TaskKind
    project_id: str
    project_path: str
    cwd: str
    prompt: Text
    fingerprint: str
    thread_id: str | None = None
    agent: str | None = None
    adapter: str | None = None
    isolation: str = "none"
    check_id: str | None = None
    raw_prompt: str | None = None
    conversation: str | None = None
    repeat_key: str | None = None
    targets: tuple[str, ...] = ()
    call_id: str | None = None


class CancelTask(TaskCommand, frozen=True):
    call_id: str


class ApplyThread(Struct, frozen=True):
    revision: str
    call_id: str


class CloseThread(Struct, frozen=True):
    discard: bool
    call_id: str


class Recover(Struct, frozen=True):
    """Give up whatever has waited too long for the gateway, which has just started."""

    now: datetime


class Interrupt(Struct, frozen=True):
    """Stop the running task, because the gateway is stopping."""


# From a running task


class StartTask(TaskCommand, frozen=True):
    program: Program
    provider_session_id: str | None = None
    sandbox: str | None = None


class RecordCopy(TaskCommand, frozen=True):
    tree: str
    dependencies: tuple[str, ...] = ()


class RecordBaseline(TaskCommand, frozen=True):
    tree: str


class RecordSnapshot(TaskCommand, frozen=True):
    tree: str


class StartRun(TaskCommand, frozen=True):
    run_id: str
    purpose: Purpose
    program: Program
    pid: int
    created: float
    resumed: Session | None = None
    new_session_id: str = ""


class RecordProcess(TaskCommand, frozen=True):
    pid: int
    created: float


class BindSession(TaskCommand, frozen=True):
    provider_session_id: str | None


class RecordSteps(TaskCommand, frozen=True):
    steps: tuple[FoundStep, ...]


class FinishTask(TaskCommand, frozen=True):
    """End a task. The fields are those of `TaskFinished`.

    A task that was stopped reports `interrupted`, and `decide` knows whether it was cancelled.
    """

    status: FinalStatus
    error: TaskError | None = None
    exit_code: int | None = None
    result: Text | None = None
    result_is_tail: bool = False
    usage: Usage = Usage()
    session_total: Usage | None = None
    stdout: Output | None = None
    stderr: Output | None = None
    changes: Changes | None = None
    cause: str | None = None


# From the work on a thread's copy


class StartApply(Struct, frozen=True):
    tree: str
    applied: tuple[str, ...]
    withheld: tuple[str, ...]


class RefuseApply(Struct, frozen=True):
    code: RefusalCode
    message: str


class FinishApply(Struct, frozen=True):
    problem: str | None = None


class ContinueClose(Struct, frozen=True):
    """Go on with a close, now that the copy has been looked at."""

    was_idle: bool  # no task could change the copy during the look
    objection: str | None = None  # what closing would lose


Command = (
    QueueTask
    | CancelTask
    | ApplyThread
    | CloseThread
    | Recover
    | Interrupt
    | StartTask
    | RecordCopy
    | RecordBaseline
    | RecordSnapshot
    | StartRun
    | RecordProcess
    | BindSession
    | RecordSteps
    | FinishTask
    | StartApply
    | RefuseApply
    | FinishApply
    | ContinueClose
)
