"""Making a thread's copy, giving it its dependencies, and removing it. Everything here blocks."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gateway.store.private import restrict
from gateway.workspace.changes import copies
from gateway.workspace.changes.snapshots import literal_pattern
from gateway.workspace.changes.thread_copy import ThreadCopy
from gateway.workspace.dependencies.finding import changed_manifests, replaces_setup
from gateway.workspace.dependencies.relocation import Relocation
from gateway.workspace.dependencies.sharing import share
from gateway.workspace.files import paths
from gateway.workspace.git.repository import NoRepository, find_repository


class CopyMaker(Struct, frozen=True):
    copy: ThreadCopy

    def make(self, checkpoint: Callable[[], None]) -> tuple[str, tuple[str, ...]]:
        """Copy the project, and return the copy's tree and the dependencies that it can share.

        Whatever is there goes first, since only a set-up that didn't finish has worked in it.
        """
        project, state = self.copy.project, self.copy.workspaces.state
        self.discard()
        state.copies.mkdir(exist_ok=True)
        restrict(state.copies)
        original = self.copy.workspaces.policy(project, project.path)
        target = Path(self.copy.thread.cwd)
        files, installed = copies.make_copy(original, target, project.copy_files, checkpoint)
        ignores = os.fsencode("".join(f"/{literal_pattern(path)}\n" for path in installed))
        with suppress(NoRepository):
            ignores = find_repository(project.path).inherited_ignores() + ignores
        return self.copy.snapshots.take(files, ignores), tuple(installed)

    def needs_setup(self) -> bool:
        """Say whether the project has a `setup` that its installed dependencies can't replace."""
        setup, folder = self.copy.project.setup, Path(self.copy.thread.cwd)
        return bool(setup) and not replaces_setup(setup, folder, self.copy.thread.dependencies)

    def share_dependencies(self, checkpoint: Callable[[], None]) -> None:
        """Give the copy the project's installed dependencies, except those that `setup` made."""
        project, folder = self.copy.project, Path(self.copy.thread.cwd)
        extras, has_run_setup = list(map(paths.clean, project.copy_files)), self.needs_setup()
        for path in self.copy.thread.dependencies:
            is_own = (
                has_run_setup and (folder / path).exists() and not copies.is_under(path, extras)
            )
            if (project.path / path).is_dir() and not is_own:
                relocation = Relocation(project.path / path, folder / path, project.path, folder)
                share(relocation, self.copy.workspaces.state.dependencies, checkpoint)

    def changed_manifests(self) -> list[str]:
        """Return the manifests and lock files that its shared dependencies may not match."""
        thread = self.copy.thread
        return changed_manifests(Path(thread.project_path), Path(thread.cwd), thread.dependencies)

    def discard(self) -> None:
        state = self.copy.workspaces.state
        for parent in (state.copies, state.snapshots):
            copies.remove(parent / self.copy.thread.thread_id)

    def remove(self) -> None:
        """Remove all that a closed thread had, also what it held as a draft."""
        state = self.copy.workspaces.state
        self.discard()
        for parent in (state.copies, state.snapshots):
            copies.remove(parent / self.copy.draft_folder.name)
