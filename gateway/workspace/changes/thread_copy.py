"""One thread's private copy: where it is, and what has changed in it. Everything here blocks."""

import os
from hashlib import sha256
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gateway.domain.states import Thread
from gateway.domain.values import DRAFT
from gateway.errors import Refusal
from gateway.settings import Project, Settings
from gateway.store.folder import StateFolder
from gateway.workspace.changes import trees
from gateway.workspace.changes.snapshots import Snapshots
from gateway.workspace.files import paths
from gateway.workspace.files.policy import Policy
from gateway.workspace.git.diffs import Comparison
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
    def root(self) -> Path:
        """Return the top of the whole copy. The thread's `cwd` is this folder, or one in it."""
        return self.workspaces.state.copies / self.thread.thread_id

    @property
    def original_root(self) -> Path:
        """Return the folder that `root` is a copy of."""
        return Path(self.thread.copy_root or self.thread.project_path)

    @property
    def draft_folder(self) -> Path:
        """Return where a draft keeps the files that it has touched, until it has a whole copy."""
        return self.root.with_suffix(".draft")

    @property
    def folder(self) -> Path:
        """Return the folder that stands for the project's own."""
        return self.draft_folder if self.thread.is_partial else Path(self.thread.cwd)

    @property
    def policy(self) -> Policy:
        return self.workspaces.policy(self.project, self.folder)

    @property
    def snapshots(self) -> Snapshots:
        return self.workspaces.snapshots(self.project, self.folder)

    def whole(self) -> "ThreadCopy":
        """Return this copy as it is once it holds the whole project."""
        return replace(self, thread=replace(self.thread, is_partial=False))

    def require_baseline(self) -> str:
        """Return the tree that the changes are counted from, or refuse if there is no copy."""
        thread, patches = self.thread, "get_task_diff still shows what each task changed."
        if thread.status == "closed":
            raise Refusal("conflict", f"This thread is closed, and its copy is gone. {patches}")
        if thread.baseline is None:
            message = "This thread's copy isn't ready. Await its task; if that failed, resume it."
            raise Refusal("unavailable", message)
        if not self.folder.is_dir() or os.path.realpath(self.folder) != str(self.folder):
            message = f"This thread's copy, {self.folder}, was deleted. {patches} Use create_task."
            raise Refusal("unavailable", message)
        return thread.baseline

    def review(self) -> Review:
        thread, baseline, snapshots = self.thread, self.require_baseline(), self.snapshots
        tree = snapshots.take(self.draft_files() if thread.is_partial else None)
        state: object = f"{thread.task_count} {baseline} {tree}"
        if thread.adapter == DRAFT:  # its trees grow when it gets a whole copy, but not its changes
            state = trees.differences(snapshots, baseline, tree)
        revision = sha256(f"{thread.thread_id} {state}".encode()).hexdigest()[:16]
        return Review(snapshots.compare(baseline, tree), baseline, tree, revision)

    def draft_files(self) -> list[str]:
        """Return the files in a draft's own folder, whatever any ignore rule says of them."""
        found = (path for path in self.draft_folder.rglob("*") if not path.is_dir())
        return [path.relative_to(self.draft_folder).as_posix() for path in found]

    def unapplied(self) -> list[str]:
        """Name the files whose changes removing the copy would lose."""
        if not self.folder.is_dir():
            return []
        if self.thread.is_partial:
            changed = [change.path for change in self.review().comparison.changes()]
        else:  # this reads no new file, however large
            changed = self.snapshots.changed_since(self.require_baseline())
        return ["a blocked file" if self.policy.blocks(p) else paths.shown(p) for p in changed]


def place_of_copy(state: StateFolder, project: Project, thread_id: str) -> tuple[str, str | None]:
    """Return a new thread's `cwd` in its copy, and its `copy_root` if the project has one."""
    cwd = state.copies / thread_id / project.path.relative_to(project.root)
    return str(cwd), None if project.root == project.path else str(project.root)
