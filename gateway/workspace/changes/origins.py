"""Starting a new copy from other files than the project's: a thread's, or a draft's own.

The copy is first made from the project and set up. Only then are the other files laid over it, so
that `setup` never meets what an agent or a caller wrote. Everything here blocks.
"""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from gateway.domain.values import Origin
from gateway.errors import Refusal
from gateway.text import encodable
from gateway.workspace.changes import trees
from gateway.workspace.changes.snapshots import TOO_LARGE, Snapshots
from gateway.workspace.changes.thread_copy import ThreadCopy
from gateway.workspace.files import paths
from gateway.workspace.files.handles import is_real

_USUAL_MODES = (0o644, 0o755, 0o666)


def capture(copy: ThreadCopy) -> Origin:
    """Record a copy's files as they are now, in a form that outlasts its thread."""
    thread, found, snapshots = copy.thread, copy.review(), copy.snapshots
    wanted = "".join(f"{tree}\n" for tree in (found.baseline, found.tree, *thread.around_setup))
    pack = snapshots.git.run("pack-objects", "--revs", "--local", "--stdout", stdin=wanted.encode())
    modes = {}
    for path in trees.differences(snapshots, found.baseline, found.tree):
        with suppress(OSError):
            status = os.lstat(copy.folder / path)
            mode = stat.S_IMODE(status.st_mode) & 0o777
            if (
                stat.S_ISREG(status.st_mode)
                and mode not in _USUAL_MODES
                and encodable(path) == path
            ):
                modes[path] = mode
    blob = copy.workspaces.state.blobs.put(pack)
    facts = (thread.is_partial, thread.around_setup, thread.conflicts, modes)
    return Origin(found.baseline, found.tree, blob, *facts)


def take_baseline(copy: ThreadCopy) -> tuple[str, str | None]:
    """Finish a copy that has been set up, and return its baseline.

    If other files were laid over it, also return the tree that it had before those.
    """
    whole = copy.whole()
    snapshots = whole.snapshots
    ready = snapshots.take_baseline()
    origin = capture(copy) if copy.thread.is_partial else copy.thread.origin
    if origin is None:
        return ready, None
    snapshots.git.run("unpack-objects", "-q", stdin=copy.workspaces.state.blobs.get(origin.pack))
    baseline, tree = origin.baseline, origin.tree
    if origin.is_partial:
        changes = trees.differences(snapshots, baseline, tree).items()
        baseline = trees.with_entries(snapshots, ready, {path: old for path, (old, _) in changes})
        tree = trees.with_entries(snapshots, ready, {path: new for path, (_, new) in changes})
    wanted = {path: new for path, (_, new) in trees.differences(snapshots, ready, tree).items()}
    _write(snapshots, whole.folder, wanted)
    for path, mode in origin.modes.items():
        if is_real(whole.folder / path):
            (whole.folder / path).chmod(mode)
    snapshots.take(list(wanted))  # an ignore rule of the new copy must not hide one of them
    return baseline, ready


def _write(snapshots: Snapshots, folder: Path, entries: dict[str, trees.Entry]) -> None:
    """Make files in a copy what these entries say."""
    present = {path: entry for path, entry in entries.items() if entry[0] != trees.ABSENT}
    for path, content in zip(
        present, snapshots.contents(e[1] for e in present.values()), strict=True
    ):
        if content.startswith(TOO_LARGE):
            raise Refusal("limit", f"{paths.shown(path)} is too large to take into a new copy.")
    for path in entries.keys() - present.keys():
        with suppress(OSError):
            if is_real((folder / path).parent):
                (folder / path).unlink()
                os.removedirs((folder / path).parent)  # the copy's `.git` stops this at its top
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        git = snapshots.git.using(GIT_INDEX_FILE=str(Path(scratch, "index")))
        git.run("read-tree", trees.with_entries(snapshots, None, present))
        git.run("checkout-index", "--force", "--all")
