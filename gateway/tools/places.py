"""What the project tools share: where they look, and the threads that they block in."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, TypeVar

import trio
from msgspec import Meta, Struct

from gateway.actors.isolation import require_copy
from gateway.actors.runtime import Runtime
from gateway.domain.states import Thread
from gateway.errors import Refusal
from gateway.settings import Project
from gateway.tools.context import Arguments, Call, ProjectId
from gateway.workspace.files.policy import Policy
from gateway.workspace.git.command import Git
from gateway.workspace.git.repository import Repository, find_repository, git_for_files

T = TypeVar("T")

RelativePath = Annotated[str, Meta(description="Relative to the project, such as src/app.py.")]
LineNumber = Annotated[int, Meta(ge=1, description="Lines count from 1; both ends are included.")]


class InProject(Arguments, kw_only=True):
    project_id: ProjectId
    thread_id: Annotated[
        Annotated[str, Meta(max_length=200)] | None,
        Meta(description="Work in this thread's folder: its private copy, if it has one."),
    ] = None


class Place(Struct, frozen=True):
    project: Project
    policy: Policy  # of the folder to look in
    copy_of: Thread | None  # the thread, if that folder is its copy
    runtime: Runtime

    def repository(self) -> Repository:
        """History always comes from the project's own repository."""
        self.policy.admit("")
        return find_repository(self.project.path)

    def rules(self) -> AbstractContextManager[Git]:
        """git, for the folder's ignore rules. A copy's own `.git` is never trusted."""
        if self.copy_of:
            return nullcontext(
                self.runtime.snapshots(self.copy_of.project_id, self.policy.root).git
            )
        return git_for_files(self.policy.root)


async def in_place(call: Call, args: InProject, work: Callable[[Place], T]) -> T:
    """Do blocking work in a project. However slow it is, other kinds of call find a thread."""
    runtime = call.runtime
    project = runtime.settings.project(args.project_id)
    thread = await call.supervisor.thread(args.thread_id) if args.thread_id else None
    if thread and (thread.project_id, thread.project_path) != (args.project_id, str(project.path)):
        message = f"That thread works in the project {thread.project_id!r}."
        raise Refusal("invalid_argument", message)

    def run() -> T:
        copy_of = thread if thread and thread.isolation == "copy" else None
        if copy_of:
            require_copy(copy_of)
        folder = Path(copy_of.cwd) if copy_of else project.path
        return work(Place(project, runtime.policy(args.project_id, folder), copy_of, runtime))

    return await trio.to_thread.run_sync(run, limiter=runtime.project_work, abandon_on_cancel=True)


def check_range(first: int, last: int | None) -> None:
    if last is not None and last < first:
        raise Refusal("invalid_argument", "end_line is before start_line.")
