"""Merging two versions of one file, and showing or finding the lines where they clash."""

import re
import tempfile
from codecs import BOM_UTF8
from collections import Counter
from pathlib import Path

from gateway.masking import Masker, key_material
from gateway.text import decode
from gateway.workspace.git.command import Git

Content = tuple[bool, bytes] | None  # whether it is a link, and its bytes; None if it is absent

OPENING, CLOSING = b"<<<<<<< project", b">>>>>>> thread"
_MARKER = re.compile(rb"(?:<{7}|>{7})(?: .*)?|={7}")
_CLASH = re.compile(rb"^%s\r?\n.*?^%s" % (OPENING, CLOSING), re.MULTILINE | re.DOTALL)
_MOST_CLASHES, _MOST_LINES, _LONGEST_LINE = 3, 8, 200


class Conflict(Exception):
    """Raised when a file's change can't be merged. `marked` is a text file with its markers."""

    def __init__(self, reason: str, marked: bytes | None = None, *versions: bytes) -> None:
        self.reason = reason
        self.marked = marked
        self._versions = versions

    def excerpt(self) -> str:
        """Return the first clashing lines, without any part of a private key."""
        if not self.marked or not self._versions:
            return ""
        keys = Masker(set().union(*(key_material(v.decode("latin-1")) for v in self._versions)))
        shown = []
        for clash in _CLASH.findall(self.marked.removeprefix(BOM_UTF8))[:_MOST_CLASHES]:
            in_side = 0
            for line in decode(clash).split("\n"):
                line = line.removesuffix("\r")
                in_side = 0 if _MARKER.fullmatch(line.encode()) else in_side + 1
                if in_side == _MOST_LINES + 1:
                    shown.append("[more lines]")
                elif in_side <= _MOST_LINES:
                    # A line is never cut, since half a secret would not be masked.
                    shown.append(keys.mask(line) if len(line) <= _LONGEST_LINE else "[a long line]")
        return "\n".join(shown)


def merge(git: Git, bases: list[Content], project: Content, thread: Content) -> Content:
    """Merge the two versions of a file, trying each base until one merges cleanly."""
    conflicts = []
    for base in bases:
        try:
            return _merge(git, base, project, thread)
        except Conflict as conflict:
            conflicts.append(conflict)
    raise conflicts[0]


def is_binary(data: bytes) -> bool:
    """Return whether git would refuse to merge this by lines."""
    return b"\0" in data[:8000]


def added_marker(old: bytes, new: bytes, *, only_ours: bool) -> int | None:
    """Return the number of a line of `new` that is a conflict marker and that `old` lacks."""
    known = Counter(old.removeprefix(BOM_UTF8).splitlines())
    for number, line in enumerate(new.removeprefix(BOM_UTF8).splitlines(), 1):
        if line in (OPENING, CLOSING) or (not only_ours and _MARKER.fullmatch(line)):
            known[line] -= 1
            if known[line] < 0:
                return number
    return None


def _merge(git: Git, base: Content, project: Content, thread: Content) -> Content:
    if project in (base, thread):
        return thread
    if base == thread and project:  # only the mode has changed
        return project
    sides = [side for side in (base, project, thread) if side]
    if any(is_link for is_link, _ in sides):
        raise Conflict("it is a link")
    if any(is_binary(data) for _, data in sides):
        raise Conflict("it is binary")
    ours, old, theirs = (side[1] if side else b"" for side in (project, base, thread))
    if not project or not thread:
        reason = "the thread deletes it" if project else "the project lacks it"
        raise Conflict(reason, _marked_whole(ours, theirs))
    if not base and not (ours and theirs):
        raise Conflict("both added it", _marked_whole(ours, theirs), ours, theirs)
    merged, has_clashes = _merge_lines(git, ours, old, theirs)
    if has_clashes:
        raise Conflict("the same lines" if base else "both added it", merged, ours, old, theirs)
    return False, merged


def _merge_lines(git: Git, *versions: bytes) -> tuple[bytes, bool]:
    """Return the merged text, and whether it has clashes."""
    bom = BOM_UTF8 if all(version.startswith(BOM_UTF8) for version in versions) else b""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("project", "base", "thread")]
        for file, content in zip(files, versions, strict=True):
            file.write_bytes(content.removeprefix(bom))
        labels = [part for file in files for part in ("-L", file.name)]
        command = ("merge-file", "--stdout", *labels, *map(str, files))
        git = git.using({"merge.conflictStyle": "merge"})
        with git.stream(*command, ok=tuple(range(128))) as output:  # the number of clashes
            return bom + output.read(), bool(output.code)


def _marked_whole(project: bytes, thread: bytes) -> bytes:
    end = b"\r\n" if b"\r\n" in project + thread else b"\n"
    bom = BOM_UTF8 if (project + thread).startswith(BOM_UTF8) else b""
    ours, theirs = (
        side + end if side and not side.endswith(b"\n") else side
        for side in (project.removeprefix(bom), thread.removeprefix(bom))
    )
    return bom + OPENING + end + ours + b"=======" + end + theirs + CLOSING + end
