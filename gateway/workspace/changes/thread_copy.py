"""One thread's private copy: where it is, and what has changed in it. Everything here blocks."""

import os
from hashlib import sha256
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gateway.domain.states import Thread
from gateway.errors import Refusal
from gateway.settings import Project, Settings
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
        tree = snapshots.take()
        revision = sha256(f"{thread.thread_id} {thread.task_count} {baseline} {tree}".encode())
        return Review(snapshots.compare(baseline, tree), baseline, tree, revision.hexdigest()[:16])

    def unapplied(self) -> list[str]:
        """Name the files whose changes removing the copy would lose."""
        if not self.folder.is_dir():
            return []
        blocks = self.policy.blocks
        return [
            "a blocked file" if any(map(blocks, change.names)) else paths.shown(change.path)
            for change in self.review().comparison.changes()
        ]
