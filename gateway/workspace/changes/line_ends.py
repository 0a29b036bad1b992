"""Giving a copy's files the project's line ends, where its repository holds them to be no change.

Only what is recorded changes, and with it the diff and what is applied. Everything here blocks.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from gateway.workspace.files.handles import OPEN_FLAGS, is_real
from gateway.workspace.git.command import Git
from gateway.workspace.git.repository import NoRepository, find_repository

_LARGEST = 16 << 20
_ENDS = {"lf": b"\n", "crlf": b"\r\n"}


def restored(
    project: Path,
    copy: Git,
    changed: Mapping[str, str | None],
    contents: Callable[[Iterable[str]], Iterable[bytes]],
) -> Iterator[tuple[str, bytes]]:
    """Yield each changed file that was saved with other line ends, as it is with the project's.

    `changed` maps paths to the ids that were last recorded, and `contents` reads those.
    """
    wanted = {}
    for path in changed:
        style = _style(_text(project / path))
        if style in _ENDS and _style(_text(copy.cwd / path)) not in (style, None):
            wanted[path] = style
    if not wanted:
        return
    try:
        git = find_repository(project).git
    except NoRepository:
        return
    ids = {path: id_ for path in wanted if (id_ := changed[path])}
    # Where these differ, the user has converted the project's file since.
    recorded = dict(zip(ids, map(_style, contents(ids.values())), strict=True))
    setting = git.line("config", "--type=bool-or-str", "core.autocrlf", ok=(0, 1))
    rules, own_rules = _attributes(git, wanted), _attributes(copy, wanted)
    for path, style in wanted.items():
        text, eol, own_eol = rules[path, "text"], rules[path, "eol"], own_rules[path, "eol"]
        is_normalised = text != "unset" and (
            text in ("set", "auto") or eol in _ENDS or setting in ("true", "input")
        )
        is_asked_for = own_eol in _ENDS and own_eol not in (eol, style)  # by a rule new in the copy
        is_wanted = is_normalised and not is_asked_for and recorded.get(path) in (style, None)
        if is_wanted and (data := _text(copy.cwd / path)):
            yield path, data.replace(b"\r\n", b"\n").replace(b"\n", _ENDS[style])


def _attributes(git: Git, paths: Iterable[str]) -> dict[tuple[str, str], str]:
    names = "".join(f"{path}\0" for path in paths).encode(errors="surrogateescape")
    with git.stream("check-attr", "-z", "--stdin", "text", "eol", stdin=names) as output:
        fields = output.fields()
        return {(path, name): value for path, name, value in zip(*[fields] * 3, strict=False)}


def _text(path: Path) -> bytes:
    """Return a regular file's content, or nothing if it is absent, large or behind a link."""
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST and is_real(path):
            with open(os.open(path, OPEN_FLAGS), "rb") as file:
                return file.read(status.st_size + 1)
    return b""


def _style(data: bytes) -> str | None:
    """Return `lf`, `crlf` or `mixed`, or None for a single line and for what git calls binary."""
    lines, pairs = data.count(b"\n"), data.count(b"\r\n")
    if not lines or b"\0" in data or data.count(b"\r") != pairs:
        return None
    return "lf" if not pairs else "crlf" if pairs == lines else "mixed"
