"""A draft before it has a whole copy: the files that it has touched, laid over the project."""

import os
import stat
from pathlib import Path

from msgspec import Struct

from gateway.workspace.changes import merging, recording
from gateway.workspace.changes.selecting import select
from gateway.workspace.changes.thread_copy import ThreadCopy
from gateway.workspace.files import paths
from gateway.workspace.files.policy import Policy


class Draft(Struct, frozen=True):
    own: Policy
    project: Policy
    touched: frozenset[str]  # the files that it has written or deleted

    @classmethod
    def of(cls, copy: ThreadCopy) -> "Draft":
        """Find out what a draft has touched. This blocks."""
        touched = set(copy.draft_files())
        if baseline := copy.thread.baseline:
            with copy.snapshots.git.stream(
                "ls-tree", "-r", "--name-only", "-z", baseline
            ) as output:
                touched.update(output.fields())
        project = copy.workspaces.policy(copy.project, copy.project.path)
        return cls(copy.policy, project, frozenset(touched))

    def policy_for(self, path: str) -> Policy:
        """Return the policy of the folder that has the current version of a file or folder."""
        path = paths.clean(path)
        is_new = os.path.isdir(self.own.root / path) and not os.path.isdir(self.project.root / path)
        return self.own if path in self.touched or is_new else self.project


def edited_paths(copy: ThreadCopy) -> list[str]:
    """Return the files that a thread's last edit changed, with no name masked. This blocks."""
    if copy.thread.edited is None:
        return []
    changes = recording.listed_in(copy.thread.edited.started.changes, copy.workspaces.state)
    return [name for change in changes for name in change.names]


def altered_by_check(copy: ThreadCopy) -> list[str]:
    """Name the files that a check has changed, of those that go with a draft's one edit."""
    edited = edited_paths(copy)
    altered = [p for p in edited if _state(copy.draft_folder / p) != _state(copy.folder / p)]
    if not altered:  # a new file goes with the edit if it looks like a move, or is in its way
        review = copy.review()
        changes = merging.changes_between(copy.snapshots, review.baseline, review.tree)
        altered = [d.path for d in select(changes, edited) if d.path not in edited]
    return ["a blocked file" if copy.policy.blocks(p) else paths.shown(p) for p in altered]


def _state(path: Path) -> tuple[bytes, int] | None:
    """Return a regular file's content, and whether it is executable."""
    if path.is_symlink() or not path.is_file():
        return None
    return path.read_bytes(), path.stat().st_mode & stat.S_IXUSR
