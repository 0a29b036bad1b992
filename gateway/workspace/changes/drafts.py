"""A draft before it has a whole copy: the files that it has touched, laid over the project."""

import os

from msgspec import Struct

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
