"""One thread's private copy: making it, reviewing it and removing it. Everything here blocks."""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from gateway.domain.states import Thread
from gateway.errors import Refusal
from gateway.settings import Project, Settings
from gateway.store.private import restrict
from gateway.workspace.changes import copies
from gateway.workspace.changes.snapshots import Snapshots, literal_pattern
from gateway.workspace.dependencies.finding import changed_manifests, replaces_setup
from gateway.workspace.dependencies.relocation import Relocation
from gateway.workspace.dependencies.sharing import share
from gateway.workspace.files import paths
from gateway.workspace.files.policy import Policy
from gateway.workspace.git.diffs import Comparison
from gateway.workspace.git.repository import NoRepository, find_repository
from gateway.workspace.workspaces import Workspaces


class Review(Struct, frozen=True):
    """This is a copy as it is now, against what was last applied of it."""

    comparison: Comparison
    baseline: str
    tree: str
    revision: str


class ThreadCopy(Struct, frozen=True):
    workspaces: Workspaces
    settings: Settings
    thread: Thread

    @property
    def project(self) -> Project:
        """Return the thread's project. This raises Refusal if it has left the config."""
        return self.settings.project(self.thread.project_id)

    @property
    def policy(self) -> Policy:
        return self.workspaces.policy(self.project, Path(self.thread.cwd))

    @property
    def snapshots(self) -> Snapshots:
        return self.workspaces.snapshots(self.project, Path(self.thread.cwd))

    def make(self, checkpoint: Callable[[], None]) -> tuple[str, tuple[str, ...]]:
        """Copy the project, and return the copy's tree and the dependencies that it can share.

        Whatever is there goes first, since only a set-up that didn't finish has worked in it.
        """
        project, state = self.project, self.workspaces.state
        self.discard()
        state.copies.mkdir(exist_ok=True)
        restrict(state.copies)
        original = self.workspaces.policy(project, project.path)
        target = Path(self.thread.cwd)
        files, installed = copies.make_copy(original, target, project.copy_files, checkpoint)
        ignores = os.fsencode("".join(f"/{literal_pattern(path)}\n" for path in installed))
        with suppress(NoRepository):
            ignores = find_repository(project.path).inherited_ignores() + ignores
        return self.snapshots.take(files, ignores), tuple(installed)

    def needs_setup(self) -> bool:
        """Say whether the project has a `setup` that its installed dependencies can't replace."""
        setup, folder = self.project.setup, Path(self.thread.cwd)
        return bool(setup) and not replaces_setup(setup, folder, self.thread.dependencies)

    def share_dependencies(self, checkpoint: Callable[[], None]) -> None:
        """Give the copy the project's installed dependencies, except those that `setup` made."""
        project, folder = self.project, Path(self.thread.cwd)
        extras, has_run_setup = list(map(paths.clean, project.copy_files)), self.needs_setup()
        for path in self.thread.dependencies:
            is_own = (
                has_run_setup and (folder / path).exists() and not copies.is_under(path, extras)
            )
            if (project.path / path).is_dir() and not is_own:
                relocation = Relocation(project.path / path, folder / path, project.path, folder)
                share(relocation, self.workspaces.state.dependencies, checkpoint)

    def changed_manifests(self) -> list[str]:
        """Return the manifests and lock files that its shared dependencies may not match."""
        thread = self.thread
        return changed_manifests(Path(thread.project_path), Path(thread.cwd), thread.dependencies)

    def discard(self) -> None:
        state = self.workspaces.state
        for parent in (state.copies, state.snapshots):
            copies.remove(parent / self.thread.thread_id)

    def require_baseline(self) -> str:
        """Return the tree that the changes are counted from, or refuse if there is no copy."""
        thread, patches = self.thread, "get_task_diff still shows what each task changed."
        if thread.status == "closed":
            raise Refusal("conflict", f"This thread is closed, and its copy is gone. {patches}")
        if thread.baseline is None:
            message = "This thread's copy isn't ready. Await its task; if that failed, resume it."
            raise Refusal("unavailable", message)
        if not os.path.isdir(thread.cwd) or os.path.realpath(thread.cwd) != thread.cwd:
            message = f"This thread's copy, {thread.cwd}, was deleted. {patches} Use create_task."
            raise Refusal("unavailable", message)
        return thread.baseline

    def review(self) -> Review:
        thread, baseline, snapshots = self.thread, self.require_baseline(), self.snapshots
        tree = snapshots.take()
        revision = sha256(f"{thread.thread_id} {thread.task_count} {baseline} {tree}".encode())
        return Review(snapshots.compare(baseline, tree), baseline, tree, revision.hexdigest()[:16])

    def unapplied(self) -> list[str]:
        """Name the files whose changes removing the copy would lose."""
        if not os.path.isdir(self.thread.cwd):
            return []
        blocks = self.policy.blocks
        return [
            "a blocked file" if any(map(blocks, change.names)) else paths.shown(change.path)
            for change in self.review().comparison.changes()
        ]
