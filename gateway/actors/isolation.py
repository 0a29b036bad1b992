"""A thread's private copy: making it, reviewing it, applying it and removing it."""

import logging
import os
from functools import partial
from hashlib import sha256
from pathlib import Path

import trio
from msgspec import Struct

from gateway.actors.runtime import Runtime
from gateway.domain import events as ev
from gateway.domain.commands import ApplyThread, CloseThread
from gateway.domain.states import Thread
from gateway.errors import Refusal, listed
from gateway.store.index import Index
from gateway.store.private import restrict
from gateway.workspace.changes import applying, copies, merging
from gateway.workspace.changes.applying import Edit, Staging
from gateway.workspace.changes.snapshots import Snapshots
from gateway.workspace.files import paths
from gateway.workspace.git.diffs import Comparison
from gateway.workspace.git.repository import NoRepository, find_repository

logger = logging.getLogger(__name__)


class Review(Struct, frozen=True):
    """A copy as it is now, against what was last applied of it."""

    comparison: Comparison
    baseline: str
    tree: str
    revision: str


def make_copy(runtime: Runtime, thread: Thread) -> str:
    """Afresh, since only a failed set-up has worked in it yet. Returns its tree. Blocks."""
    discard(runtime, thread.thread_id)
    runtime.folder.copies.mkdir(exist_ok=True)
    restrict(runtime.folder.copies)
    project = runtime.settings.project(thread.project_id)
    policy = runtime.policy(thread.project_id, project.path)
    files = copies.make_copy(
        policy, Path(thread.cwd), project.copy_files, trio.from_thread.check_cancelled
    )
    try:
        ignores = find_repository(Path(thread.project_path)).inherited_ignores()
    except NoRepository:
        ignores = None
    return snapshots_of(runtime, thread).take(files, ignores)


def snapshots_of(runtime: Runtime, thread: Thread) -> Snapshots:
    return runtime.snapshots(thread.project_id, Path(thread.cwd))


def discard(runtime: Runtime, thread_id: str) -> None:
    """Blocks."""
    for folder in (runtime.folder.copies, runtime.folder.snapshots):
        copies.remove(folder / thread_id)


def require_copy(thread: Thread) -> str:
    """The copy's baseline. Blocks."""
    patches = "get_task_diff still shows what each task changed."
    if thread.status == "closed":
        raise Refusal("conflict", f"This thread is closed, and its copy is gone. {patches}")
    if thread.baseline is None:
        message = "This thread's copy isn't ready. Await its task; if that failed, resume it."
        raise Refusal("unavailable", message)
    if not os.path.isdir(thread.cwd) or os.path.realpath(thread.cwd) != thread.cwd:
        message = f"This thread's copy, {thread.cwd}, was deleted. {patches} Use create_task."
        raise Refusal("unavailable", message)
    return thread.baseline


def review(runtime: Runtime, thread: Thread) -> Review:
    """Blocks."""
    baseline = require_copy(thread)
    snapshots = snapshots_of(runtime, thread)
    tree = snapshots.take()
    revision = sha256(f"{thread.thread_id} {thread.task_count} {baseline} {tree}".encode())
    return Review(snapshots.compare(baseline, tree), baseline, tree, revision.hexdigest()[:16])


async def check_can_close(runtime: Runtime, thread: Thread, command: CloseThread) -> None:
    def unapplied() -> list[str]:
        if not os.path.isdir(thread.cwd):
            return []
        try:
            changes = review(runtime, thread).comparison.changes()
            blocks = runtime.policy(thread.project_id, Path(thread.cwd)).blocks
        except Refusal as refusal:
            message = f"Its copy can't be checked for changes: {refusal.message} Pass discard=true."
            raise Refusal("conflict", message) from None
        return [
            "a blocked file" if any(map(blocks, c.names)) else paths.shown(c.path) for c in changes
        ]

    is_at_stake = thread.baseline and thread.status == "open" and not command.discard
    if is_at_stake and (changed := await trio.to_thread.run_sync(unapplied)):
        raise Refusal(
            "conflict",
            f"This thread has changes that are not applied: {listed(changed[:20])}. Review them "
            "with git_diff and use apply_thread, or pass discard=true to throw them away.",
        )


async def remove_copy(runtime: Runtime, thread_id: str) -> None:
    try:
        await trio.to_thread.run_sync(discard, runtime, thread_id)
    except OSError as error:
        logger.warning("The copy of %s stays until the next start: %s", thread_id, error)


async def apply(runtime: Runtime, thread: Thread, command: ApplyThread) -> None:
    """All or nothing. Once it has begun, it can't be cancelled."""
    journal, staging = runtime.journal, Staging(runtime.folder.staging / thread.thread_id)

    def stage() -> ev.ApplyStarted:
        found, source = review(runtime, thread), _source(runtime, thread)
        if found.revision != command.revision:
            message = "The copy has changed since that revision. Review it again with git_diff."
            raise Refusal("conflict", message)
        source.project.admit("")
        deltas, withheld = merging.sort_changes(source, found.baseline, found.tree)
        copies.remove(staging.folder)
        try:
            staging.save(
                merging.plan(source, deltas, staging.blobs, trio.from_thread.check_cancelled)
            )
        except BaseException:
            copies.remove(staging.folder)
            raise
        applied = tuple(paths.shown(delta.path) for delta in deltas)
        where = (thread.thread_id, thread.project_id)
        return ev.ApplyStarted(
            *where,
            found.revision,
            found.tree,
            applied,
            tuple(map(paths.shown, withheld)),
            call_id=command.call_id,
        )

    def perform() -> str | None:
        begun: list[Edit] = []
        try:
            applying.perform(Path(thread.project_path), staging.load(), staging.blobs, begun)
        except OSError as error:
            return _undo(thread, staging, paths.shown(str(error)), begun)
        return None

    async with runtime.applying:
        started = await trio.to_thread.run_sync(stage)
        with trio.CancelScope(shield=True):
            await journal.commit(started)
            problem = await trio.to_thread.run_sync(perform)
            await _finish(runtime, started, staging, problem)
    if problem:
        raise Refusal("conflict", f"Nothing was applied: {problem}. Mend that, then try again.")


async def recover(runtime: Runtime) -> None:
    """Undo an apply that a crash cut off, and finish removing closed threads' copies."""
    folder = runtime.folder
    for parent in (folder.staging, folder.copies):
        for path in await trio.to_thread.run_sync(_children, parent):
            thread = await runtime.journal.read(partial(Index.thread, thread_id=path.name))
            if thread and thread.applying and parent == folder.staging:
                staging = Staging(path)
                problem = await trio.to_thread.run_sync(
                    _undo, thread, staging, "the gateway stopped halfway"
                )
                logger.warning("An apply to %s was undone: %s", thread.project_path, problem)
                await _finish(runtime, thread.applying, staging, problem)
            elif thread and thread.status == "closed":
                await remove_copy(runtime, thread.thread_id)


def _children(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _undo(thread: Thread, staging: Staging, cause: str, begun: list[Edit] | None = None) -> str:
    """After a crash, nobody knows which edits had begun."""
    edits = staging.load() if begun is None else begun
    stuck = applying.undo(Path(thread.project_path), edits, staging.blobs)
    if not stuck:
        return cause
    kept = staging.folder.with_name(f"{staging.folder.name}-{os.urandom(4).hex()}")
    staging.folder.rename(kept)
    names = listed(map(paths.shown, stuck))
    return f"{cause}; but {names} may still hold its changes; the originals are in {kept}"


async def _finish(
    runtime: Runtime, started: ev.ApplyStarted, staging: Staging, problem: str | None
) -> None:
    where = (started.thread_id, started.project_id)
    await runtime.journal.commit(ev.ApplyFinished(*where, problem, call_id=started.call_id))
    await runtime.journal.keep(lambda: copies.remove(staging.folder))


def _source(runtime: Runtime, thread: Thread) -> merging.Source:
    project = runtime.settings.project(thread.project_id)
    if str(project.path) != thread.project_path:
        raise Refusal("conflict", "The project's path has changed since this thread began.")
    return merging.Source(
        snapshots_of(runtime, thread),
        runtime.policy(thread.project_id, Path(thread.cwd)),
        runtime.policy(thread.project_id, project.path),
        tuple(map(paths.clean, project.copy_files)),
        thread.around_setup,
    )
