"""Giving a copy a folder of the project's dependencies, quickly and without a way back.

The copy gets real folders of hard links, so tools find everything where they expect it, and a
workspace link leads to the copy's own package. The links go to read-only files in a cache that the
gateway owns, never to the project's files, so nothing that a copy does can change those.
"""

import os
import shutil
import stat
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from gateway.runner.second_process import SecondProcess
from gateway.workspace.dependencies.linking import OpenFolder, link_files
from gateway.workspace.dependencies.relocation import Relocation

if sys.platform == "win32":
    import _winapi

# Tools write these inside `node_modules`, and what they hold comes from the project's code.
_CACHES = frozenset((".cache", ".vite", ".vite-temp", ".vitest", ".tmp"))

FEW = 500  # files, which are linked before a second process starts to help

_locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def share(relocation: Relocation, caches: Path, checkpoint: Callable[[], None]) -> None:
    """Fill `relocation.target` from `relocation.source`. This blocks; `checkpoint` may raise.

    An ordinary file that is already in the target stays.
    """
    cache = caches / sha256(bytes(relocation.source)).hexdigest()[:16]
    with _locks[cache]:
        cache.mkdir(parents=True, exist_ok=True)
        with OpenFolder(str(cache)) as opened, SecondProcess(link_files, checkpoint) as linker:
            farm = _Farm(relocation, opened, linker, checkpoint)
            farm.fill(str(relocation.source), str(relocation.target), "")
            for failed in linker.results():
                for cached, placed in failed:
                    checkpoint()
                    shutil.copy2(cached, placed)
        for name in farm.unused:
            _delete(os.path.join(cache, name))
    relocation.finish()


class _Farm:
    def __init__(
        self,
        relocation: Relocation,
        cache: OpenFolder,
        linker: SecondProcess[list[tuple[str, str]]],
        checkpoint: Callable[[], None],
    ) -> None:
        self._cached = set(os.listdir(cache.path))
        self.unused = set(self._cached)
        self._relocation = relocation
        self._cache = cache
        self._linker, self._linked = linker, 0
        self._checkpoint = checkpoint

    def fill(self, source: str, target: str, below: str) -> None:
        """Fill one folder. `below` is its path within the dependencies, ending in a slash."""
        self._checkpoint()
        try:
            os.mkdir(target)
        except OSError:
            os.makedirs(target, exist_ok=True)
        is_special = self._relocation.may_name_project(below)
        with os.scandir(source) as scan:
            entries = list(scan)
        files = []
        for entry in entries:
            if not entry.is_file(follow_symlinks=False):
                self._fill_other(entry, target + os.sep + entry.name, below)
            elif not is_special or (content := self._relocation.rewritten(below, entry)) is None:
                files.append(entry)
            else:
                _delete(placed := target + os.sep + entry.name)
                Path(placed).write_bytes(content)
                os.chmod(placed, entry.stat().st_mode & 0o777)
        if files:
            with OpenFolder(source) as origin:
                names = [(self._cached_name(entry, origin), entry.name) for entry in files]
            self._linked += len(names)
            link = self._linker.do_here if self._linked <= FEW else self._linker.hand_over
            link(self._cache.path, target, names)

    def _fill_other(self, entry: os.DirEntry[str], placed: str, below: str) -> None:
        if entry.is_symlink() or _is_junction(entry):
            self._link_again(entry, placed)
        elif entry.is_dir() and (below or entry.name not in _CACHES):
            self.fill(entry.path, placed, f"{below}{entry.name}/")

    def _cached_name(self, entry: os.DirEntry[str], origin: OpenFolder) -> str:
        """Make sure that the cache has a file, and return its name there."""
        cache = self._cache
        if origin.fd is None:
            status = entry.stat(follow_symlinks=False)
        else:
            status = os.lstat(entry.name, dir_fd=origin.fd)
        version, mode = (status.st_size, status.st_mtime_ns), status.st_mode & 0o555
        name = f"{entry.inode()}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        found = os.lstat(cache.way + name, dir_fd=cache.fd) if name in self._cached else None
        self.unused.discard(name)
        # A file that some copy has written to, in spite of its mode, is not passed on.
        if found is None or (found.st_size, found.st_mtime_ns) != version:
            self._cached.add(name)
            _delete(cache.path + name)
            shutil.copyfile(entry.path, cache.path + name)
            os.utime(cache.path + name, ns=(status.st_atime_ns, status.st_mtime_ns))
            found = None
        if found is None or found.st_mode & 0o7777 != mode:
            os.chmod(cache.path + name, mode)
        return name

    def _link_again(self, entry: os.DirEntry[str], placed: str) -> None:
        leads_to = self._relocation.link_target(Path(entry.path), Path(placed))
        _delete(placed)
        if sys.platform == "win32" and not entry.is_dir():
            shutil.copy2(entry.path, placed)
        else:
            link_folder(Path(placed), leads_to)


def link_folder(link: Path, leads_to: str) -> None:
    """Make a link. On Windows it is a junction, since few may make a symlink there."""
    if sys.platform == "win32":
        if not os.path.lexists(link):
            whole = os.path.normpath(link.parent / leads_to)
            os.makedirs(whole, exist_ok=True)  # it may be filled only later
            _winapi.CreateJunction(whole, str(link))
    else:
        link.symlink_to(leads_to)


def has_packages(folder: Path) -> bool:
    """Say whether a folder of dependencies exists, and holds more than a tool's cache."""
    return folder.is_dir() and not _CACHES.issuperset(os.listdir(folder))


def _is_junction(entry: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":
        return entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    else:  # noqa: RET505  (mypy needs the else)
        return False


def _delete(path: str) -> None:
    with suppress(FileNotFoundError):
        if sys.platform == "win32":
            os.chmod(path, stat.S_IWRITE)
        os.unlink(path)
