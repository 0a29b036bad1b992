"""Working out what applying a copy's changes would do to each file of the project."""

import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from eventlog import BlobStore
from gateway.errors import Refusal, listed
from gateway.workspace import paths
from gateway.workspace.applying import Edit, Version, version_at
from gateway.workspace.blocklist import fold
from gateway.workspace.copies import is_under
from gateway.workspace.git import GitFailed
from gateway.workspace.policy import Policy
from gateway.workspace.snapshots import MAX_FILE_BYTES, TOO_LARGE, Snapshots

# These would run code, or widen permissions, the next time the user starts an agent.
_AGENT_SETTINGS = {".claude", ".codex", ".mcp.json"}
_ABSENT, _LINK, _EXECUTABLE = "000000", "120000", "100755"


class Delta(Struct, frozen=True):
    """One file's change between two trees, in git's modes and ids."""

    path: str
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str


class Source(Struct, frozen=True):
    """A copy, and the project that it came from."""

    snapshots: Snapshots
    copy: Policy
    project: Policy
    extras: tuple[str, ...]  # the config's `copy_files`


class _Clash(Exception):
    pass


def sort_changes(source: Source, baseline: str, tree: str) -> tuple[list[Delta], list[str]]:
    """The changes that may be applied, and the paths that are withheld."""
    deltas = list(_deltas(source.snapshots, baseline, tree))
    withheld = {delta.path for delta in deltas if _is_withheld(source, delta)}
    if withheld:  # half a rename would be a deletion that nobody has reviewed
        for change in source.snapshots.compare(baseline, tree).changes():
            withheld.update(change.names if withheld.intersection(change.names) else ())
    return [delta for delta in deltas if delta.path not in withheld], sorted(withheld)


def plan(source: Source, deltas: list[Delta], staged: BlobStore) -> list[Edit]:
    """Stage every old and new version, deletions first. Changes nothing in the project."""
    deleted = {delta.path for delta in deltas if delta.new_mode == _ABSENT}
    edits, clashes = [], []
    for delta in sorted(deltas, key=lambda delta: delta.path not in deleted):
        try:
            ours = _ours(source.project.root, delta.path, deleted, staged)
            merged = _merge(source.snapshots, delta, ours, staged)
        except _Clash:
            clashes.append(paths.shown(delta.path))
            continue
        if merged != ours:
            edits.append(Edit(delta.path, ours, merged))
    if clashes:
        raise Refusal(
            "conflict",
            f"Nothing was applied. The project has changed too, in: {listed(clashes[:30])}. Either "
            "have the agent undo or align its changes there (read_file shows the project's side) "
            "and review again, or redo the work with create_task, which gets a fresh copy.",
        )
    return edits


def _deltas(snapshots: Snapshots, old: str, new: str) -> Iterator[Delta]:
    with snapshots.git.stream("diff-tree", "-r", "--raw", "--no-renames", "-z", old, new) as output:
        fields = output.fields()
        for facts, path in zip(fields, fields, strict=False):
            yield Delta(path, *facts[1:].split(" ")[:4])


def _is_withheld(source: Source, delta: Delta) -> bool:
    if _is_reserved(source, delta.path):
        return True
    if delta.new_mode != _LINK:
        return False
    link = os.fsdecode(source.snapshots.content(delta.new_id))
    target = posixpath.join(posixpath.dirname(delta.path), link)
    try:
        # Followed in both, since each may have links that the other lacks.
        ends = [paths.clean(target), source.copy.follow(target), source.project.follow(target)]
    except Refusal:
        return True
    return any(_is_reserved(source, end) for end in ends)


def _is_reserved(source: Source, path: str) -> bool:
    is_setting = not _AGENT_SETTINGS.isdisjoint(fold(path).split("/"))
    return is_setting or source.project.blocks(path) or is_under(path, source.extras)


def _ours(root: Path, path: str, deleted: set[str], staged: BlobStore) -> Version | None:
    """What the project has at a path, once the deletions are done."""
    for parent in reversed(Path(path).parents[:-1]):
        if parent.as_posix() in deleted:
            return None
        if os.path.lexists(root / parent) and not _is_plain_folder(root / parent):
            if path in deleted:
                return None
            raise _Clash
    target = root / path
    if _is_plain_folder(target):
        if not deleted.issuperset(_files_below(root, target)):
            raise _Clash  # among them may be files that were left out of the copy
        return None
    # Where letter case doesn't count, a rename from `a` to `A` finds the old file in its way.
    twins = (other for other in deleted if other != path and other.casefold() == path.casefold())
    if target.exists() and any(
        (root / twin).exists() and target.samefile(root / twin) for twin in twins
    ):
        return None
    try:
        return version_at(target, staged)
    except OSError:
        raise _Clash from None


def _merge(
    snapshots: Snapshots, delta: Delta, ours: Version | None, staged: BlobStore
) -> Version | None:
    base, theirs = (
        None if mode == _ABSENT else (mode == _LINK, _content(snapshots, id_, delta.path))
        for mode, id_ in ((delta.old_mode, delta.old_id), (delta.new_mode, delta.new_id))
    )
    mine = (ours.is_link, staged.get(ours.digest)) if ours else None
    if mine in (base, theirs):
        merged = theirs
    elif base == theirs and mine:  # only the mode has changed
        merged = mine
    elif base and mine and theirs and not (base[0] or mine[0] or theirs[0]):
        merged = False, _merge_text(snapshots, mine[1], base[1], theirs[1])
    else:
        raise _Clash
    if merged is None:
        return None
    mode = ours.mode if ours and not ours.is_link else 0o644
    if delta.new_mode != delta.old_mode or not ours:
        mode = mode | (mode & 0o444) >> 2 if delta.new_mode == _EXECUTABLE else mode & ~0o111
    return Version(staged.put(merged[1]), 0 if merged[0] else mode, merged[0])


def _content(snapshots: Snapshots, blob: str, path: str) -> bytes:
    content = snapshots.content(blob)
    if content.startswith(TOO_LARGE):
        raise Refusal(
            "limit",
            f"Nothing was applied: {paths.shown(path)} is over {MAX_FILE_BYTES >> 20} MB. Have the "
            "agent remove or restore it; the user can take it from the thread's `cwd` first.",
        )
    return content


def _merge_text(snapshots: Snapshots, *versions: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("ours", "base", "theirs")]
        for file, content in zip(files, versions, strict=True):
            file.write_bytes(content)
        try:
            return snapshots.git.run("merge-file", "--stdout", *map(str, files))
        except GitFailed:  # overlapping changes, or a binary file
            raise _Clash from None


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and Path(os.path.realpath(path)) == path


def _files_below(root: Path, folder: Path) -> Iterable[str]:
    found = (path for path in folder.rglob("*") if not _is_plain_folder(path))
    return (path.relative_to(root).as_posix() for path in found)
