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

from gateway.workspace.dependencies.relocation import Relocation

if sys.platform == "win32":
    import _winapi

# Tools write these inside `node_modules`, and what they hold comes from the project's code.
_CACHES = frozenset((".cache", ".vite", ".vite-temp", ".vitest", ".tmp"))

_locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def share(relocation: Relocation, caches: Path, checkpoint: Callable[[], None]) -> None:
    """Fill `relocation.target` from `relocation.source`. This blocks; `checkpoint` may raise.

    An ordinary file that is already in the target stays.
    """
    cache = caches / sha256(bytes(relocation.source)).hexdigest()[:16]
    with _locks[cache]:
        cache.mkdir(parents=True, exist_ok=True)
        farm = _Farm(relocation, str(cache), checkpoint)
        farm.fill(str(relocation.source), str(relocation.target), "")
        for name in farm.unused:
            _delete(os.path.join(cache, name))
    relocation.finish()


class _Farm:
    def __init__(self, relocation: Relocation, cache: str, checkpoint: Callable[[], None]) -> None:
        self._cached = set(os.listdir(cache))
        self.unused = set(self._cached)
        self._relocation = relocation
        self._cache = cache + os.sep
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
        for entry in entries:
            placed, status = target + os.sep + entry.name, entry.stat(follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode) or _is_junction(status):
                self._link_again(entry, placed)
            elif stat.S_ISDIR(status.st_mode):
                if below or entry.name not in _CACHES:
                    self.fill(entry.path, placed, f"{below}{entry.name}/")
            elif stat.S_ISREG(status.st_mode):
                content = self._relocation.rewritten(below, entry) if is_special else None
                if content is None:
                    self._share_file(entry, status, placed)
                else:
                    _delete(placed)
                    Path(placed).write_bytes(content)
                    os.chmod(placed, stat.S_IMODE(status.st_mode) & 0o777)

    def _share_file(self, entry: os.DirEntry[str], status: os.stat_result, placed: str) -> None:
        version = (status.st_size, status.st_mtime_ns)
        name = f"{entry.inode()}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        cached, mode = self._cache + name, stat.S_IMODE(status.st_mode) & 0o555
        found = os.lstat(cached) if name in self._cached else None
        self._cached.add(name)
        self.unused.discard(name)
        # A file that some copy has written to, in spite of its mode, is not passed on.
        if found is None or (found.st_size, found.st_mtime_ns) != version:
            _delete(cached)
            shutil.copyfile(entry.path, cached)
            os.utime(cached, ns=(status.st_atime_ns, status.st_mtime_ns))
            found = None
        if found is None or stat.S_IMODE(found.st_mode) != mode:
            os.chmod(cached, mode)
        try:
            os.link(cached, placed)
        except FileExistsError:
            pass
        except OSError:  # this file system has no hard links, or the file has too many
            shutil.copy2(cached, placed)

    def _link_again(self, entry: os.DirEntry[str], placed: str) -> None:
        leads_to = self._relocation.link_target(Path(entry.path), Path(placed))
        _delete(placed)
        if sys.platform == "win32":  # there, anyone may make a junction but few a symlink
            whole = os.path.join(os.path.dirname(placed), leads_to)
            if not entry.is_dir():
                shutil.copy2(entry.path, placed)
            elif not os.path.lexists(placed):
                os.makedirs(whole, exist_ok=True)  # it may be filled only later
                _winapi.CreateJunction(os.path.normpath(whole), placed)
        else:
            os.symlink(leads_to, placed)


def _is_junction(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    else:  # noqa: RET505  (mypy needs the else)
        return False


def _delete(path: str) -> None:
    with suppress(FileNotFoundError):
        if sys.platform == "win32":
            os.chmod(path, stat.S_IWRITE)
        os.unlink(path)
