"""Recording a folder's files as git trees, in a git directory that the gateway owns.

The folder's own `.git` is never written to, and in a copy it is never read. Bytes are stored as
they are on disk: no filter runs, and no line ending changes.
"""

import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from gateway.workspace.diffs import Comparison
from gateway.workspace.git import Git, make_git_dir, without_repository

MAX_FILE_BYTES = 100 << 20
# Stands in for a larger file, so that a change to it is still noticed.
TOO_LARGE = b"[A file too large to record: "
TIMEOUT_S = 600

_SETTINGS = {
    "core.autocrlf": "false",
    "core.bigFileThreshold": "8m",
    "core.compression": "1",
    "core.fileMode": "false" if sys.platform == "win32" else "true",
    "core.fsync": "loose-object,index",
    "core.fsyncMethod": "batch",
    "core.ignoreStat": "false",
    "core.longpaths": "true",
    "core.sparseCheckout": "false",
}


class Snapshots:
    """One for each git directory. Safe to use from several threads."""

    def __init__(self, git_dir: Path, folder: Path, never: Iterable[str] = ()) -> None:
        """`never` are paths in the folder that are not recorded."""
        self.git_dir = git_dir
        self.git = Git(folder, _SETTINGS, timeout_s=TIMEOUT_S).using(
            GIT_DIR=str(git_dir), GIT_WORK_TREE=str(folder)
        )
        self._folder = folder
        self._never = ["node_modules", *(f"/{literal_pattern(path)}" for path in never)]
        self._lock = threading.Lock()
        self._tree: str | None = None
        self._forced: list[str] = []
        self._ignores: bytes | None = None

    def take(self, forced: list[str] | None = None, ignores: bytes | None = None) -> str:
        """The id of a tree of the files that aren't ignored, and of `forced` ones that are.

        `ignores` are rules beyond the folder's own .gitignore files, kept for later calls.
        If nothing has changed, this costs one run of git, much like `git status`.
        """
        with self._lock:
            if not (self.git_dir / "HEAD").exists():
                make_git_dir(self.git_dir)
                self._tree, self._forced, self._ignores = None, [], None
            (self.git_dir / "index.lock").unlink(missing_ok=True)  # of a gateway that was killed
            rules = [f"--exclude={pattern}" for pattern in self._never]
            if ignores is not None and ignores != self._ignores:
                (self.git_dir / "info" / "exclude").write_bytes(ignores)
                self._ignores = ignores
            changed = set(files_in(self.git, "--modified", *rules))
            if forced and forced != self._forced:
                changed.update(forced)
            if changed or self._tree is None:
                self._tree = None
                self._update(sorted(changed))
                self._tree, self._forced = self.git.line("write-tree"), forced or []
            return self._tree

    def compare(self, old: str, new: str) -> Comparison:
        return Comparison(self.git, (old, new))

    def content(self, blob: str) -> bytes:
        return self.git.run("cat-file", "blob", blob)

    def _update(self, paths: list[str]) -> None:
        stored, entries = [], []
        for path in paths:
            status = _recordable(self._folder / path)
            if status is None:
                entries.append(f"0 {'0' * 40}\t{path}")
            elif status.st_size > MAX_FILE_BYTES:
                note = TOO_LARGE + f"{status.st_size} bytes, time {status.st_mtime_ns}]\n".encode()
                blob = self.git.run("hash-object", "-w", "--stdin", stdin=note).decode().strip()
                entries.append(f"100644 {blob}\t{path}")
            else:
                stored.append(path)
        # Not `git add`, which would run git in each nested repository, under that one's config.
        if entries:
            self.git.run("update-index", "-z", "--index-info", stdin=nul_separated(entries))
        if stored:
            options = ("--add", "--remove", "--replace", "-z", "--stdin")
            self.git.run("update-index", *options, stdin=nul_separated(stored))


def files_in(git: Git, *options: str) -> Iterator[str]:
    """Untracked files that aren't ignored, and what `options` add. A submodule is a folder."""
    with git.stream("ls-files", "--others", "--exclude-standard", "-z", *options) as output:
        names = list(dict.fromkeys(output.fields()))
    for name in names:
        path = git.cwd / name
        is_nested = name.endswith("/") or ("--cached" in options and os.path.lexists(path / ".git"))
        if not is_nested:
            yield name
        elif Path(os.path.realpath(path)) == path:
            with without_repository(path) as nested:
                inner = files_in(nested, "--exclude=node_modules")
                yield from (f"{name.rstrip('/')}/{each}" for each in inner)


def nul_separated(fields: Iterable[str]) -> bytes:
    return "".join(f"{field}\0" for field in fields).encode(errors="surrogateescape")


def literal_pattern(path: str) -> str:
    """A gitignore pattern for exactly this name."""
    return "".join(f"\\{char}" if char in "*?[\\ " else char for char in path)


def _recordable(path: Path) -> os.stat_result | None:
    """None for what git can't store: gone, unreadable, special, or behind a link."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    is_file = stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)
    is_direct = Path(os.path.realpath(path.parent)) == path.parent
    return status if is_direct and (is_file or stat.S_ISLNK(status.st_mode)) else None
