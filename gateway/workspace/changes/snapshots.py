"""Recording a folder's files as git trees, in a git directory that the gateway owns.

The folder's own `.git` is never written to, and in a copy it is never read. Bytes are stored as
they are on disk: no filter runs, and line ends change only as `line_ends` says.
"""

import os
import stat
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha1
from pathlib import Path

from eventlog import write_atomically
from gateway.errors import Refusal
from gateway.workspace.changes import line_ends, packs
from gateway.workspace.dependencies.finding import NODE, is_environment
from gateway.workspace.files.handles import is_real
from gateway.workspace.git.command import Git, make_git_dir, without_repository
from gateway.workspace.git.diffs import Comparison

MAX_FILE_BYTES = 100 << 20
# Stands in for a larger file, so that a change to it is still noticed.
TOO_LARGE = b"[A file too large to record: "
TIMEOUT_S = 600
OUTSIDE = "(changes outside the project's folder)"

_BLOCK = 4096  # the least that a loose object takes on disk
_LOOSE_BYTES = 8 << 20
_MANY, _SMALL = 200, 1 << 20  # so many files below this size go into a pack at once
_MOST_NAMED = 20  # in one ignored folder; beyond that, the folder is named

_SETTINGS = {
    "core.autocrlf": "false",
    "core.bigFileThreshold": "8m",
    "core.checkStat": "default",
    "core.compression": "1",
    "core.fileMode": "false" if sys.platform == "win32" else "true",
    "core.fsync": "loose-object,index",
    "core.fsyncMethod": "batch",
    "core.ignoreStat": "false",
    "core.longpaths": "true",
    "core.sparseCheckout": "false",
    "core.trustctime": "true",
}


class Snapshots:
    """Records one folder's files as git trees. It is safe to use from several threads.

    Make only one for each git directory. The paths in `never` are not recorded. A copy's snapshots
    borrow the objects of the `project`'s, and with a `copy_root`, `outer` watches all of the copy.
    """

    def __init__(
        self,
        git_dir: Path,
        folder: Path,
        never: Iterable[str] = (),
        project: "Snapshots | None" = None,
        outer: "Snapshots | None" = None,
    ) -> None:
        self.git_dir = git_dir
        self.git = Git(folder, _SETTINGS, timeout_s=TIMEOUT_S).using(
            GIT_DIR=str(git_dir), GIT_WORK_TREE=str(folder)
        )
        self.project = project
        self.outer = outer
        self._folder = folder
        self._never = list(never)
        self._lock = threading.RLock()
        self._tree: str | None = None
        self._forced: set[str] = set()  # those that were there at the last take
        self._ignores: bytes | None = None

    def prepare(self, ignores: bytes | None = None) -> None:
        """Create the git directory if it is missing. Taking a snapshot does this too."""
        with self._lock:
            if not (self.git_dir / "HEAD").exists():
                make_git_dir(self.git_dir)
                self._tree, self._forced, self._ignores = None, set(), None
            if self.project:
                self._borrow_from(self.project)
            (self.git_dir / "index.lock").unlink(missing_ok=True)  # of a gateway that was killed
            if ignores is not None and ignores != self._ignores:
                (self.git_dir / "info" / "exclude").write_bytes(ignores)
                self._ignores = ignores

    def take(self, forced: list[str] | None = None, ignores: bytes | None = None) -> str:
        """Record the files that aren't ignored, plus `forced`, and return the tree's id.

        `ignores` are rules beyond the folder's own .gitignore files, kept for later calls. If
        nothing has changed, this reads no file and costs about as much as `git status`.
        """
        with self._lock:
            self.prepare(ignores)
            changed = self._stale()
            forced = self._noted("forced") if forced is None else forced
            present = {path for path in forced if os.path.lexists(self._folder / path)}
            tree, self._tree = self._tree, None
            written = self._update(self.git, changed, present - self._forced)
            if written or tree is None:
                tree = self.git.line("write-tree")
            self._tree, self._forced = tree, present
            self._compact_if_due(written)
            return tree

    def start(self, index: bytes, others: Iterable[str], ignores: bytes) -> str:
        """Record a new copy, from an index of the known files and the names of the others.

        The objects go to the project's snapshots, where the next copy finds them.
        """
        assert self.project, "only a copy starts from an index"
        with self._lock, self.project._lock:
            self.prepare(ignores)
            (self.git_dir / "index").write_bytes(index)
            git = self.git.using(GIT_OBJECT_DIRECTORY=str(self.project.git_dir / "objects"))
            written = self._update(git, {}, set(others))
            self._tree = git.line("write-tree")
            self.project._compact_if_due(written)
            return self._tree

    def take_baseline(self) -> str:
        """Take the first snapshot, and note which files are ignored at this point.

        Those that are already recorded stay so. The others are what `unrecorded` compares with.
        """
        tree = self.take()
        if self.outer:
            write_atomically(self.git_dir / "outer-tree", nul_separated([self.outer.take()]))
        if forced := self._ignored("--cached"):
            write_atomically(self.git_dir / "forced", nul_separated(forced))
        ignored = self._ignored("--others", "--directory")
        write_atomically(self.git_dir / "ignored", nul_separated(ignored))
        return tree

    def changed_since(self, tree: str, outside: str | None = None) -> list[str]:
        """Name the files that differ from a tree, without reading any that the tree lacks.

        What is below the folder `outside` is left out.
        """

        def counts(path: str) -> bool:
            return outside is None or not path.startswith(f"{outside}/")

        with self._lock:
            self.prepare()
            stale = dict.fromkeys(self._noted("forced")) | self._stale()
            with self.git.stream("ls-tree", "-r", "-z", "--name-only", tree) as output:
                known = set(output.fields())
            self._tree = None
            self._update(self.git, {p: stale[p] for p in known & stale.keys() if counts(p)}, set())
            recorded = self._differences("--cached", tree).keys() - (stale.keys() - known)
            new = (path for path in stale.keys() - known if _is_there(self._folder / path))
            return sorted(filter(counts, {*recorded, *new}))

    def unrecorded(self) -> list[str]:
        """Return the ignored and the `never` paths that are new or changed since the baseline.

        OUTSIDE comes first if the copy has changed outside this folder.
        """
        before = self._noted("ignored")
        found = set(self._ignored("--others", "--directory")) - set(before)
        with suppress(OSError):
            since = (self.git_dir / "ignored").stat().st_mtime_ns
            found.update(path for path in self._never if _written_since(self._folder, path, since))
            for path in before:
                if not any(f"{path}/".startswith(f"{never}/") for never in self._never):
                    written = _written_since(self._folder, path.rstrip("/"), since)
                    found.update([path] if len(written) > _MOST_NAMED else written)
        return [OUTSIDE] * self.has_changed_outside() + sorted(found)

    def has_changed_outside(self) -> bool:
        """Say whether a copy with a `copy_root` has changed outside the project's folder."""
        if not self.outer or not (noted := self._noted("outer-tree")):
            return False
        inside = self._folder.relative_to(self.outer._folder).as_posix()
        with self._lock:
            return bool(self.outer.changed_since(noted[0], outside=inside))

    def compare(self, old: str, new: str) -> Comparison:
        return Comparison(self.git, (old, new))

    def contents(self, blobs: Iterable[str]) -> Generator[bytes]:
        """Yield the content of each git blob, in order."""
        with self.git.stream("cat-file", "--batch", stdin="\n".join(blobs).encode()) as output:
            yield from output.objects()

    def _borrow_from(self, project: "Snapshots") -> None:
        objects = self.git_dir / "objects"
        if not (project.git_dir / "HEAD").exists():
            project.prepare()
        note = objects / "info" / "alternates"
        if not note.exists() or not note.stat().st_size:  # a power cut may have emptied it
            note.parent.mkdir(exist_ok=True)
            way = Path(os.path.relpath(project.git_dir / "objects", objects)).as_posix()
            note.write_bytes(f"{way}\n".encode())

    def _stale(self) -> dict[str, str | None]:
        """Map each file that is new, or whose status has changed, to its recorded mode and id."""
        never = ["node_modules", *(f"/{literal_pattern(path)}" for path in self._never)]
        new = dict.fromkeys(files_in(self.git, *(f"--exclude={pattern}" for pattern in never)))
        # Not `ls-files --modified`, which reads such a file, however large, every time.
        return new | self._differences()

    def _differences(self, *sides: str) -> dict[str, str]:
        options = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=dirty")
        with self.git.stream("diff", *options, *sides, "--") as output:
            fields = output.fields()
            return {
                path: " ".join(facts[1:].split(" ")[0:3:2])
                for facts, path in zip(fields, fields, strict=False)
            }

    def _ignored(self, *options: str) -> list[str]:
        with self.git.stream("ls-files", "--ignored", "--exclude-standard", "-z", *options) as out:
            return list(out.fields())

    def _noted(self, note: str) -> list[str]:
        with suppress(FileNotFoundError):
            data = (self.git_dir / note).read_bytes()
            return data.decode(errors="surrogateescape").split("\0")[:-1]
        return []

    def _update(self, git: Git, changed: Mapping[str, str | None], more: set[str]) -> int:
        """Bring these paths up to date in the index, and return about how much is left to pack."""
        stored: dict[str, os.stat_result] = {}
        entries: dict[str, str] = {}

        def stand_in(path: str, mode: str, data: bytes) -> int:
            entry = f"{mode} {sha1(b'blob %d' % len(data) + bytes(1) + data).hexdigest()}"
            if entry == changed.get(path):
                return 0
            git.run("hash-object", "-w", "--stdin", stdin=data)
            entries[path] = entry
            return len(data)

        written = 0
        for path in sorted({*changed, *more}):
            try:
                status = _recordable(self._folder / path)
            except OSError:
                continue  # unreadable is not deleted: it stays as it was last seen
            if status is None:
                entries[path] = f"0 {'0' * 40}"
            elif status.st_size > MAX_FILE_BYTES:
                note = f"{status.st_size} bytes, time {status.st_mtime_ns}]\n"
                stand_in(path, "100644", TOO_LARGE + note.encode())
            else:
                stored[path] = status
        if self.project:
            ids = {p: (changed[p] or "")[7:] or None for p in stored if p in changed}
            for path, data in line_ends.restored(self.project._folder, git, ids, self.contents):
                is_executable = stored.pop(path).st_mode & stat.S_IXUSR and os.name != "nt"
                written += stand_in(path, "100755" if is_executable else "100644", data)
        # Not `git add`, which would run git in each nested repository, under that one's config.
        if entries:
            lines = (f"{entry}\t{path}" for path, entry in entries.items())
            git.run("update-index", "-z", "--index-info", stdin=nul_separated(lines))
        small = [p for p, s in stored.items() if stat.S_ISREG(s.st_mode) and s.st_size < _SMALL]
        written += sum(status.st_size + _BLOCK for status in stored.values())
        if len(small) > _MANY:
            packs.store_files(git, (self._folder / path for path in small))
            written += _SMALL - sum(stored[path].st_size + _BLOCK for path in small)
        if stored:
            options = ("--add", "--remove", "--replace", "-z", "--stdin")
            git.run("update-index", *options, stdin=nul_separated(stored))
        return written + _BLOCK * len(entries)

    def _compact_if_due(self, written: int) -> None:
        """Pack the objects once enough are loose, so that a file's versions share their space."""
        if not written:
            return
        # A failure loses nothing, and the next try comes after as many bytes again.
        with self._lock, suppress(OSError, Refusal):
            earlier = self._noted("loose")
            loose = written + sum(int(count) for count in earlier if count.isdecimal())
            is_due = loose > _LOOSE_BYTES
            (self.git_dir / "loose").write_bytes(nul_separated(["0" if is_due else str(loose)]))
            if is_due:  # much at once is many files, and seldom versions of one
                packs.compact(self.git, self.git_dir, find_deltas=written < 8 * _LOOSE_BYTES)


def files_in(git: Git, *options: str) -> Iterator[str]:
    """Yield the untracked files that aren't ignored, and with `--cached` the tracked ones.

    A submodule or nested repository is walked like any folder.
    """
    staged = ["--stage"] if "--cached" in options else []
    listing = git.run("ls-files", "--others", "--exclude-standard", "-z", "-t", *staged, *options)
    names = {}
    for field in listing.decode(errors="surrogateescape").split("\0")[:-1]:
        if field[0] == "?":
            names[field[2:].rstrip("/")] = field[-1] == "/"
        else:
            name = field.partition("\t")[2]
            names[name] = field[2:8] == "160000" and os.path.lexists(git.cwd / name / ".git")
    for name, is_nested in names.items():
        if not is_nested:
            yield name
        elif is_real(git.cwd / name):
            with without_repository(git.cwd / name) as nested:
                yield from (f"{name}/{each}" for each in files_in(nested, "--exclude=node_modules"))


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


def _is_there(path: Path) -> bool:
    try:
        return _recordable(path) is not None
    except OSError:
        return True


def _written_since(root: Path, top: str, since_ns: int) -> list[str]:
    """Return some of the files at or below a path that were written later, except dependencies."""
    found: list[str] = []
    pending = [top]
    while pending and len(found) <= _MOST_NAMED:
        path = root / (name := pending.pop())
        with suppress(OSError):
            status = os.lstat(path)
            if not stat.S_ISDIR(status.st_mode):
                # The ctime shows a file that was moved here, but also one that got another name.
                is_plain = os.name != "nt" and status.st_nlink == 1
                if (status.st_ctime_ns if is_plain else status.st_mtime_ns) > since_ns:
                    found.append(name)
            elif is_real(path) and path.name != NODE and not is_environment(path):
                pending += (f"{name}/{each}" for each in os.listdir(path))
    return found
