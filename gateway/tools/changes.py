"""Tools that show what a task changed, and bring a copy's changes into the project."""

from pathlib import Path
from typing import Annotated

import trio
from msgspec import Meta, Struct

from gateway.domain.commands import ApplyThread
from gateway.errors import Refusal
from gateway.tools.context import Call
from gateway.tools.definition import Arguments, TaskId, ThreadId, tool
from gateway.tools.git import Diff, MaxChars, as_diff, diff_request
from gateway.tools.paging import Cursor, page
from gateway.tools.places import RelativePath
from gateway.workspace.git import patches
from gateway.workspace.git.diffs import visible


class TaskDiff(Arguments):
    task_id: TaskId
    relative_path: RelativePath = "."
    max_chars: MaxChars = 30_000
    cursor: Cursor = None


@tool("Show a task's changes", read_only=True)
async def get_task_diff(call: Call, args: TaskDiff) -> Diff:
    """What changed in a finished agent task's folder while it ran, taken from the files and not
    from the agent's word. Outside a copy it includes the user's own edits in that time. To review
    all of a copy's changes before apply_thread, use git_diff with the `thread_id` instead."""
    task = await call.supervisor.task(args.task_id)
    call.concerns(task)
    if task.outcome is None:
        raise Refusal("conflict", "This task hasn't finished. Use await_task first.")
    changes = task.outcome.changes
    if changes is None and task.request.kind == "agent" and task.started_at is None:
        return Diff([], 0, "", False, None)
    if changes is None or changes.problem:
        why = changes.problem if changes else "Only an agent's run in a git project or a copy is."
        raise Refusal("unavailable", f"This task's changes were not recorded. {why}")

    def work() -> Diff:
        project = call.config.settings.project(task.request.project_id)
        policy = call.workspaces.policy(project, Path(task.request.project_path))
        request = diff_request(call, policy, args.relative_path, args.max_chars, args.cursor)
        if not (changes.patch and changes.listing):
            return Diff([], 0, "", False, None)
        blobs = call.journal.folder.blobs
        try:
            fields = blobs.get(changes.listing).decode(errors="surrogateescape").split("\0")[:-1]
            # The policy again, which may have been tightened since.
            shown, hidden = visible(list(patches.parse_changes(iter(fields))), policy, request.path)
            with blobs.path(changes.patch.masked).open("rb") as file:
                lines = iter(lambda: file.readline(1 << 16), b"")
                found = patches.page(lines, shown, request.start, request.budget, request.masker)
        except FileNotFoundError:
            raise Refusal(
                "not_found", "This task's patch was pruned by the gateway's owner."
            ) from None
        return as_diff(call, found, hidden + (0 if request.path else changes.hidden))

    return await call.in_project_thread(work)


class Apply(Arguments):
    thread_id: ThreadId
    revision: Annotated[str, Meta(max_length=200, description="From git_diff with this thread_id.")]


class Applied(Struct):
    applied: list[str]
    withheld: list[str]
    truncated: bool


@tool("Apply a thread's changes", read_only=False, destructive=True)
async def apply_thread(call: Call, args: Apply) -> Applied:
    """Writes the changes in a thread's private copy into the user's project, all or nothing,
    without staging or committing. First review them with git_diff and this `thread_id`, which gives
    the `revision`, and get the user's go-ahead. Secret files, agent settings and links that lead
    outside are `withheld`. On a conflict nothing changes. The thread stays open for more work."""
    call.project_id = (await call.supervisor.thread(args.thread_id)).project_id
    with trio.move_on_at(call.deadline):
        done = await call.supervisor.apply(args.thread_id, ApplyThread(args.revision, call.call_id))
        applied, more = page(done.applied, 1000, 25_000)
        withheld, others = page(done.withheld, 1000, 25_000)
        return Applied(applied, withheld, more or others)
    message = "This is still being applied. Repeat the same call to wait for its outcome."
    raise Refusal("limit", message)


TOOLS = [get_task_diff, apply_thread]
