"""The steps of one apply: stage it, write it, or undo it. Everything here blocks."""

import os
from collections.abc import Callable
from pathlib import Path

from gateway.domain.commands import FinishApply, StartApply
from gateway.domain.events import ApplyRequested
from gateway.errors import Refusal, listed
from gateway.workspace.changes import applying, copies, merging
from gateway.workspace.changes.applying import Edit, Staging
from gateway.workspace.changes.thread_copy import ThreadCopy
from gateway.workspace.files import paths


class ThreadApply:
    def __init__(self, copy: ThreadCopy) -> None:
        self._copy = copy
        self._root = Path(copy.thread.project_path)
        self._staging = Staging(copy.workspaces.state.staging / copy.thread.thread_id)

    def stage(self, request: ApplyRequested, checkpoint: Callable[[], None]) -> StartApply:
        """Plan the edits and save both versions of each file. This leaves the project alone."""
        found, source = self._copy.review(), self._source()
        if found.revision != request.revision:
            message = "The copy has changed since that revision. Review it again with git_diff."
            raise Refusal("conflict", message)
        source.project.admit("")
        deltas, withheld = merging.sort_changes(source, found.baseline, found.tree)
        self.discard_staged()
        self._staging.save(merging.plan(source, deltas, self._staging.blobs, checkpoint))
        applied = tuple(paths.shown(delta.path) for delta in deltas)
        return StartApply(found.tree, applied, tuple(map(paths.shown, withheld)))

    def write(self, receipt: str) -> FinishApply:
        """Write the staged edits into the project. If that fails, undo them and return why."""
        begun: list[Edit] = []
        try:
            applying.perform(self._root, self._staging.load(), self._staging.blobs, begun)
        except OSError as error:
            return FinishApply(self._undo(begun, paths.shown(str(error))))
        return FinishApply()

    def settle(self, receipt: str) -> FinishApply:
        """Undo every staged edit, since nobody knows which had begun, and return the problem."""
        return FinishApply(self._undo(self._staging.load(), "the gateway stopped halfway"))

    def discard_staged(self) -> None:
        copies.remove(self._staging.folder)

    def _undo(self, edits: list[Edit], cause: str) -> str:
        staged = self._staging.folder
        stuck = applying.undo(self._root, edits, self._staging.blobs)
        if not stuck:
            return cause
        kept = staged.rename(staged.with_name(f"{staged.name}-{os.urandom(4).hex()}"))
        names = listed(map(paths.shown, stuck))
        return f"{cause}; but {names} may still hold its changes; the originals are in {kept}"

    def _source(self) -> merging.Source:
        copy, project = self._copy, self._copy.project
        if project.path != self._root:
            raise Refusal("conflict", "The project's path has changed since this thread began.")
        return merging.Source(
            copy.snapshots,
            copy.policy,
            copy.workspaces.policy(project, project.path),
            tuple(map(paths.clean, project.copy_files)),
            copy.thread.around_setup,
        )
