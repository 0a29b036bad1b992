"""What changed in a task's folder while it ran, from the files rather than the agent's word."""

import logging
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gateway.actors.runtime import Runtime
from gateway.domain import events as ev
from gateway.domain.values import Changes
from gateway.errors import Refusal
from gateway.masking import Masker, StreamMasker, may_be_key_material
from gateway.store import outputs
from gateway.workspace.changes.snapshots import nul_separated
from gateway.workspace.files import paths
from gateway.workspace.files.secrets import dotenv_secrets
from gateway.workspace.git import patches
from gateway.workspace.git.diffs import Comparison, visible
from gateway.workspace.git.patches import Change
from gateway.workspace.git.repository import NoRepository, find_repository, tracked_but_ignored

logger = logging.getLogger(__name__)

MOST_NAMED = 1000  # in the event; the listing has them all


def snapshot(runtime: Runtime, request: ev.TaskQueued) -> str | None:
    """The tree of a task's folder; None for a project with no repository. Blocks."""
    folder = Path(request.cwd)
    snapshots = runtime.snapshots(request.project_id, folder)
    if request.isolation == "copy":
        return snapshots.take()
    if not any((place / ".git").exists() for place in (folder, *folder.parents)):
        return None  # without a run of git to say so
    try:
        repository = find_repository(folder)
    except NoRepository:
        return None
    return snapshots.take(tracked_but_ignored(repository.git), repository.inherited_ignores())


def with_changes(
    runtime: Runtime,
    request: ev.TaskQueued,
    before: str | None,
    ending: ev.TaskFinished,
    masker: Masker | None = None,
) -> ev.TaskFinished:
    """A failure to record is itself recorded, and doesn't alter how the task ended. Blocks.

    `masker` is from the task's start, so it knows a dotenv file that the task has moved.
    """
    if before is None:
        return ending
    try:
        after = snapshot(runtime, request)
        if after is None:
            raise Refusal("unavailable", "The project's repository has gone.")
        changes = Changes()
        if after != before:
            masker = (masker or runtime.masker).also(dotenv_secrets(Path(request.project_path)))
            changes = _record(runtime, request, before, after, masker)
    except (Refusal, OSError) as error:
        logger.warning("The changes of %s could not be recorded: %s", request.task_id, error)
        changes = Changes(problem=paths.shown(runtime.masker.mask(str(error)))[:500])
    return replace(ending, changes=changes)


def _record(
    runtime: Runtime, request: ev.TaskQueued, before: str, after: str, masker: Masker
) -> Changes:
    folder, blobs = Path(request.cwd), runtime.folder.blobs
    comparison = runtime.snapshots(request.project_id, folder).compare(before, after)
    shown, hidden = visible(comparison.changes(), runtime.policy(request.project_id, folder), "")
    with comparison.patch("--binary") as exact:
        masked = _masked_patch(comparison, shown, masker)
        patch = outputs.keep_streams(runtime.folder, request.task_id, exact, masked)
    names = [masker.mask(paths.shown(name)) for change in shown for name in change.names]
    listing = nul_separated(field for c in shown for field in (c.status, *reversed(c.names)))
    return Changes(tuple(sorted(names)[:MOST_NAMED]), len(names), hidden, patch, blobs.put(listing))


def _masked_patch(comparison: Comparison, shown: list[Change], masker: Masker) -> Iterator[bytes]:
    """Without blocked files and secrets, so that `show` needs neither policy nor files."""
    if not shown:
        return
    with comparison.patch() as lines:
        for number, part in patches.parts(lines, shown):
            keys: Masker | None = None
            for data in StreamMasker(masker).over(part):
                text = data.decode("latin-1")
                if keys is None and may_be_key_material(text):  # a hunk can start inside a key
                    keys = Masker(comparison.keys_in(shown[number]))
                yield keys.mask(text).encode("latin-1") if keys else data
