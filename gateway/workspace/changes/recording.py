"""What changed in a task's folder while it ran, from the files rather than the agent's word."""

import logging
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gateway.domain import events as ev
from gateway.domain.values import Changes
from gateway.errors import Refusal
from gateway.masking import Masker, StreamMasker, may_be_key_material
from gateway.settings import Settings
from gateway.store import outputs
from gateway.store.folder import StateFolder
from gateway.workspace.changes.snapshots import nul_separated
from gateway.workspace.files import paths
from gateway.workspace.files.policy import Policy
from gateway.workspace.files.secrets import dotenv_secrets
from gateway.workspace.git import patches
from gateway.workspace.git.diffs import Comparison, visible
from gateway.workspace.git.patches import Change
from gateway.workspace.git.repository import NoRepository, find_repository, tracked_but_ignored
from gateway.workspace.workspaces import Workspaces

logger = logging.getLogger(__name__)

MOST_NAMED = 1000  # in the event; the listing has them all


class Recorder(Struct, frozen=True):
    """It records one task's folder. Every method blocks."""

    workspaces: Workspaces
    settings: Settings
    request: ev.TaskQueued

    def snapshot(self) -> str | None:
        """Return the tree of the task's folder, or None for a project with no repository."""
        folder = Path(self.request.cwd)
        snapshots = self.workspaces.snapshots(
            self.settings.project(self.request.project_id), folder
        )
        if self.request.isolation == "copy":
            return snapshots.take()
        if not any((place / ".git").exists() for place in (folder, *folder.parents)):
            return None  # without a run of git to say so
        try:
            repository = find_repository(folder)
        except NoRepository:
            return None
        return snapshots.take(tracked_but_ignored(repository.git), repository.inherited_ignores())

    def changes_since(self, before: str, masker: Masker) -> Changes:
        """Return what has changed. A failure to record is itself recorded, as the `problem`.

        `masker` is from the task's start, so it knows a dotenv file that the task has moved.
        """
        try:
            after = self.snapshot()
            if after is None:
                raise Refusal("unavailable", "The project's repository has gone.")
            if after == before:
                return Changes()
            wider = masker.also(dotenv_secrets(Path(self.request.project_path)))
            return self._record(before, after, wider)
        except (Refusal, OSError) as error:
            task_id = self.request.task_id
            logger.warning("The changes of %s could not be recorded: %s", task_id, error)
            return Changes(problem=paths.shown(masker.mask(str(error)))[:500])

    def _record(self, before: str, after: str, masker: Masker) -> Changes:
        workspaces, request = self.workspaces, self.request
        project, folder = self.settings.project(request.project_id), Path(request.cwd)
        comparison = workspaces.snapshots(project, folder).compare(before, after)
        policy = workspaces.policy(project, folder)
        return record(comparison, policy, workspaces.state, request.task_id, masker)


def record(
    comparison: Comparison, policy: Policy, state: StateFolder, owner_id: str, masker: Masker
) -> Changes:
    """Store a comparison's patch as blobs. Its spools are named after the task or thread."""
    shown, hidden = visible(comparison.changes(), policy, "")
    with comparison.patch("--binary") as exact:
        masked = _masked_patch(comparison, shown, masker)
        patch = outputs.keep_streams(state, owner_id, exact, masked)
    names = [masker.mask(paths.shown(name)) for change in shown for name in change.names]
    fields = nul_separated(field for c in shown for field in (c.status, *reversed(c.names)))
    listing = state.blobs.put(fields)
    return Changes(tuple(sorted(names)[:MOST_NAMED]), len(names), hidden, patch, listing)


def listed_in(changes: Changes, state: StateFolder) -> list[Change]:
    """Read back the files of recorded changes. This raises FileNotFoundError after a prune."""
    listing = state.blobs.get(changes.listing) if changes.listing else b""
    fields = listing.decode(errors="surrogateescape").split("\0")[:-1]
    return list(patches.parse_changes(iter(fields)))


def _masked_patch(comparison: Comparison, shown: list[Change], masker: Masker) -> Iterator[bytes]:
    """Yield the patch without blocked files and secrets, so that `show` needs no policy."""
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
