"""Comparing and combining the git trees of a folder's snapshots. Everything here blocks."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from gateway.workspace.changes.snapshots import Snapshots, nul_separated

ABSENT = "000000"  # the mode of a file that isn't there

Entry = tuple[str, str]  # git's mode and id of a file
_NOTHING: Entry = (ABSENT, "0" * 40)


def differences(snapshots: Snapshots, old: str, new: str) -> dict[str, tuple[Entry, Entry]]:
    """Map each path that differs between two trees to its old and its new entry."""
    found = {}
    with snapshots.git.stream("diff-tree", "-r", "--raw", "--no-renames", "-z", old, new) as output:
        fields = output.fields()
        for facts, path in zip(fields, fields, strict=False):
            old_mode, new_mode, old_id, new_id = facts[1:].split(" ")[:4]
            found[path] = (old_mode, old_id), (new_mode, new_id)
    return found


def with_entries(snapshots: Snapshots, tree: str | None, entries: Mapping[str, Entry]) -> str:
    """Return a tree, or else the empty one, with these files put in. An absent one is taken out."""
    if tree and not entries:
        return tree
    ordered = sorted(entries.items(), key=lambda item: item[1][0] != ABSENT)
    lines = (f"{mode} {id_}\t{path}" for path, (mode, id_) in ordered)
    with tempfile.TemporaryDirectory() as scratch:
        git = snapshots.git.using(GIT_INDEX_FILE=str(Path(scratch, "index")))
        if tree:
            git.run("read-tree", tree)
        if entries:
            git.run("update-index", "-z", "--index-info", stdin=nul_separated(lines))
        return git.line("write-tree")


def stored(snapshots: Snapshots, files: Iterable[tuple[str, bytes] | None]) -> list[Entry]:
    """Store files, each a git mode and its content or None if absent, and return their entries."""
    wanted = list(files)
    with tempfile.TemporaryDirectory() as scratch:
        names = []
        for number, file in enumerate(filter(None, wanted)):
            names.append(path := Path(scratch, str(number)))
            path.write_bytes(file[1])
        listing = b"".join(bytes(name) + b"\n" for name in names)
        options = ("-w", "--no-filters", "--stdin-paths")
        ids = snapshots.git.run("hash-object", *options, stdin=listing).split() if names else []
    return [(file[0], ids.pop(0).decode()) if file else _NOTHING for file in wanted]
