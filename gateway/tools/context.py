"""What a tool is made of: an arguments Struct, a result Struct and a short function."""

import base64
import inspect
import secrets
from collections.abc import Awaitable, Callable, Iterable
from hashlib import sha256
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from msgspec import Meta, Struct

from gateway.actors.runtime import Runtime
from gateway.actors.supervisor import Supervisor
from gateway.domain.states import Task
from gateway.errors import Refusal
from gateway.masking import Masker
from gateway.text import json_length

T = TypeVar("T")

RESULT_LIMIT = 60_000  # characters of JSON
PAGE_BUDGET = 54_000  # for a result's long part, leaving room for its other fields

ProjectId = Annotated[str, Meta(max_length=200, description="From list_projects.")]
ThreadId = Annotated[str, Meta(max_length=200, description="From a task, or list_threads.")]
TaskId = Annotated[str, Meta(max_length=200, description="From create_task, or list_tasks.")]
Cursor = Annotated[
    str | None,
    Meta(description="The `next_cursor` of the previous page. Keep the other arguments the same."),
]


class Arguments(Struct, forbid_unknown_fields=True):
    pass


class Call(Struct):
    """One call on its way through the door."""

    runtime: Runtime
    supervisor: Supervisor
    call_id: str
    session_id: str | None  # as the client gave it; never for the log
    masker: Masker  # also hides the conversation's raw id
    deadline: float  # on trio's clock; a tool that waits returns by then
    report_progress: Callable[[str], Awaitable[None]]
    # A tool fills these in, for the call's event:
    files: list[str] = []
    project_id: str | None = None
    thread_id: str | None = None
    task_id: str | None = None

    @property
    def conversation(self) -> str | None:
        return conversation_of(self.session_id) if self.session_id else None

    def concerns(self, task: Task) -> None:
        self.task_id = task.task_id
        self.project_id = task.request.project_id
        self.thread_id = task.request.thread_id


Handler = Callable[[Call, Any], Awaitable[Struct]]


class Tool(Struct, frozen=True):
    name: str
    title: str
    description: str
    arguments: type[Arguments]
    result: type[Struct]
    run: Handler
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool


def tool(
    title: str,
    *,
    read_only: bool,  # then it is served under --read-only, and ChatGPT calls it without asking
    destructive: bool = False,
    idempotent: bool = True,
    open_world: bool = False,
) -> Callable[[Handler], Tool]:
    """Make a tool of a function. Its name, docstring and annotations are what the model sees."""

    def define(run: Handler) -> Tool:
        hints = get_type_hints(run)
        description = " ".join((inspect.getdoc(run) or "").split())
        flags = (read_only, destructive, idempotent, open_world)
        return Tool(run.__name__, title, description, hints["args"], hints["return"], run, *flags)

    return define


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(8)}"


def conversation_of(session_id: str) -> str:
    """The name under which a conversation is known. The raw id is never kept."""
    return "cgpt-" + sha256(session_id.encode(errors="replace")).hexdigest()[:16]


def to_cursor(kind: str, place: int) -> str:
    return base64.urlsafe_b64encode(f"{kind}:{place}".encode()).decode().rstrip("=")


def from_cursor(kind: str, cursor: str | None) -> int:
    """0 for no cursor."""
    if not cursor:
        return 0
    try:
        found, _, place = base64.urlsafe_b64decode(cursor + "==").decode().rpartition(":")
        if found == kind and 0 <= int(place) < 1 << 62:
            return int(place)
    except ValueError:
        pass
    message = "This cursor is not from this listing. Leave it out to start from the beginning."
    raise Refusal("invalid_argument", message)


def page(items: Iterable[T], limit: int, budget: int = PAGE_BUDGET) -> tuple[list[T], bool]:
    """The items that fit in one result, and whether more follow. Takes no more than it needs."""
    taken: list[T] = []
    for item in items:
        budget -= json_length(item) + 1
        if len(taken) == limit or (taken and budget < 0):
            return taken, True
        taken.append(item)
    return taken, False


def fields_of(view: Struct) -> dict[str, Any]:
    return msgspec.structs.asdict(view)
