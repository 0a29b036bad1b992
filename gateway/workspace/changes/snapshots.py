"""Recording a folder's files as git trees, in a git directory that the gateway owns.

The folder's own `.git` is never written to, and in a copy it is never read. Bytes are stored as
they are on disk: no filter runs, and no line ending changes.
"""

import os
import stat
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from eventlog import write_atomically
from gateway.workspace.files.handles import is_real
from gateway.workspace.git.command import Git, make_git_dir, without_repository
from gateway.workspace.git.diffs import Comparison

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
    """Records one folder's files as git trees. It is safe to use from several threads.

    Make only one for each git directory. The paths in `never` are not recorded.
    """

    def __init__(self, git_dir: Path, folder: Path, never: Iterable[str] = ()) -> None:
        self.git_dir = git_dir
        self.git = Git(folder, _SETTINGS, timeout_s=TIMEOUT_S).using(
            GIT_DIR=str(git_dir), GIT_WORK_TREE=str(folder)
        )
        self._folder = folder
        self._never = list(never)
        self._lock = threading.Lock()
        self._tree: str | None = None
        self._forced: set[str] = set()  # those that were there at the last take
        self._ignores: bytes | None = None

    def take(self, forced: list[str] | None = None, ignores: bytes | None = None) -> str:
        """Record the files that aren't ignored, plus `forced`, and return the tree's id.

        `ignores` are rules beyond the folder's own .gitignore files, kept for later calls. If
        nothing has changed, this costs one run of git, much like `git status`.
        """
        with self._lock:
            if not (self.git_dir / "HEAD").exists():
                make_git_dir(self.git_dir)
                self._tree, self._forced, self._ignores = None, set(), None
            (self.git_dir / "index.lock").unlink(missing_ok=True)  # of a gateway that was killed
            if ignores is not None and ignores != self._ignores:
                (self.git_dir / "info" / "exclude").write_bytes(ignores)
                self._ignores = ignores
            never = ["node_modules", *(f"/{literal_pattern(path)}" for path in self._never)]
            changed = set(files_in(self.git, "--modified", *(f"--exclude={p}" for p in never)))
            forced = self._noted("forced") if forced is None else forced
            present = {path for path in forced if os.path.lexists(self._folder / path)}
            changed |= present - self._forced
            if changed or self._tree is None:
                self._tree = None
                self._update(sorted(changed))
                self._tree, self._forced = self.git.line("write-tree"), present
            return self._tree

    def take_baseline(self) -> str:
        """Take the first snapshot, and note which files are ignored at this point.

        Those that are already recorded stay so. The others are what `unrecorded` compares with.
        """
        tree = self.take()
        for note, options in (("forced", ["--cached"]), ("ignored", ["--others", "--directory"])):
            write_atomically(self.git_dir / note, nul_separated(self._ignored(*options)))
        return tree

    def unrecorded(self) -> list[str]:
        """Return the ignored paths that are new since the baseline, and changed `never` ones."""
        new = set(self._ignored("--others", "--directory")) - set(self._noted("ignored"))
        with suppress(OSError):
            since = (self.git_dir / "ignored").stat().st_mtime_ns
            new.update(path for path in self._never if _is_newer(self._folder / path, since))
        return sorted(new)

    def compare(self, old: str, new: str) -> Comparison:
        return Comparison(self.git, (old, new))

    def contents(self, blobs: Iterable[str]) -> Generator[bytes]:
        """Yield the content of each git blob, in order."""
        with self.git.stream("cat-file", "--batch", stdin="\n".join(blobs).encode()) as output:
            yield from output.objects()

    def _ignored(self, *options: str) -> list[str]:
        with self.git.stream("ls-files", "--ignored", "--exclude-standard", "-z", *options) as out:
            return list(out.fields())

    def _noted(self, note: str) -> list[str]:
        with suppress(FileNotFoundError):
            data = (self.git_dir / note).read_bytes()
            return data.decode(errors="surrogateescape").split("\0")[:-1]
        return []

    def _update(self, paths: list[str]) -> None:
        stored, entries = [], []
        for path in paths:
            try:
                status = _recordable(self._folder / path)
            except OSError:
                continue  # unreadable is not deleted: it stays as it was last seen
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
    """Yield the untracked files that aren't ignored, and those that `options` add.

    A submodule or nested repository is walked like any folder.
    """
    with git.stream("ls-files", "--others", "--exclude-standard", "-z", *options) as output:
        names = list(dict.fromkeys(output.fields()))
    for name in names:
        path = git.cwd / name
        is_nested = name.endswith("/") or ("--cached" in options and os.path.lexists(path / ".git"))
        if not is_nested:
            yield name
        elif is_real(path):
            with without_repository(path) as nested:
                inner = files_in(nested, "--exclude=node_modules")
                yield from (f"{name.rstrip('/')}/{each}" for each in inner)


def nul_separated(fields: Iterable[str]) -> bytes:
    return "".join(f"{field}\0" for field in fields).encode(errors="surrogateescape")


def literal_pattern(path: str) -> str:
    """Return a gitignore pattern that matches exactly this name."""
    return "".join(f"\\{char}" if char in "*?[\\ " else char for char in path)


def _recordable(path: Path) -> os.stat_result | None:
    """Return a file's status, or None if it is gone, special or behind a link.

    Raises OSError if it is there but can't be read.
    """
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_file = stat.S_ISREG(status.st_mode)
    if is_file and not os.access(path, os.R_OK):
        raise PermissionError(path)
    return status if is_real(path.parent) and (is_file or stat.S_ISLNK(status.st_mode)) else None


def _is_newer(path: Path, since_ns: int) -> bool:
    return any(
        os.path.lexists(each) and each.lstat().st_mtime_ns > since_ns
        for each in chain([path], path.rglob("*"))
    )
