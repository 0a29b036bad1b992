"""Copying one open file, as a clone that shares its blocks where the file system can."""

import ctypes
import os
import sys
from collections.abc import Callable

_PIECE = 64 << 20
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)

if sys.platform == "darwin":
    _AT_FDCWD, _CLONE_NOOWNERCOPY = -2, 2
    _system = ctypes.CDLL(None)


def clone(
    source: int,
    status: os.stat_result,
    name: str,
    folder: int | None = None,
    checkpoint: Callable[[], None] = lambda: None,
) -> os.stat_result:
    """Create a file with the source's content, mode and times, and return its status.

    `name` is relative to the open `folder`, if there is one. This blocks.
    """
    mode, times = status.st_mode & 0o777, (status.st_atime_ns, status.st_mtime_ns)
    if sys.platform == "darwin":
        place = _AT_FDCWD if folder is None else folder
        # A clone would inherit flags such as `uchg`, and then could not be deleted.
        if not status.st_flags and not _system.fclonefileat(
            source, place, os.fsencode(name), _CLONE_NOOWNERCOPY
        ):
            os.chmod(name, mode, dir_fd=folder)
            os.utime(name, ns=times, dir_fd=folder)
            return os.stat(name, dir_fd=folder)
    target = os.open(name, _NEW, mode | 0o600, dir_fd=folder)
    try:
        _fill(source, target, status.st_size, checkpoint)
        if sys.platform != "win32":
            os.utime(target, ns=times)
            if (made := os.fstat(target)).st_mode & 0o777 == mode:
                return made
            os.fchmod(target, mode)
            return os.fstat(target)
    finally:
        os.close(target)
    os.utime(name, ns=times)
    os.chmod(name, mode)
    return os.stat(name)


def _fill(source: int, target: int, size: int, checkpoint: Callable[[], None]) -> None:
    if sys.platform == "linux" and hasattr(os, "copy_file_range"):
        try:  # this clones on Btrfs, XFS and ZFS
            while (done := os.copy_file_range(source, target, _PIECE)) > 0:
                if (size := size - done) == 0:
                    return
                checkpoint()
        except OSError:
            pass  # as between two file systems; a lasting fault comes up again below
    while data := memoryview(os.read(source, 1 << 20)):
        if len(data) == 1 << 20:
            checkpoint()
        while data:
            data = data[os.write(target, data) :]
