"""Copying a project's ordinary files, folder by folder. This blocks.

A second process runs it too, so it imports nothing that needs more than the standard library.
"""

import os
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from gateway.workspace.changes.cloning import clone
from gateway.workspace.changes.index_file import stamp_of
from gateway.workspace.files.handles import OPEN_FLAGS, final_path


class Copied(NamedTuple):
    """This is what is known of a regular file that has been copied."""

    version: str  # of the original, before it was read
    changed_ns: int  # when the original last changed
    size: int
    stamp: bytes  # the copy's status, as git's index holds it

    @staticmethod
    def of(original: os.stat_result, copy: os.stat_result) -> "Copied":
        modified, changed = original.st_mtime_ns, original.st_ctime_ns
        version = f"{original.st_dev} {original.st_ino} {original.st_size} {modified} {changed}"
        return Copied(version, max(modified, changed), copy.st_size, stamp_of(copy))


def copy_folders(
    source: str, target: str, folders: dict[str, list[str]], checkpoint: Callable[[], None]
) -> dict[str, Copied]:
    """Copy those of the named files that are regular and have one name, and map their paths.

    Each key of `folders` is empty, or ends in a slash.
    """
    copied = {}
    for folder, names in folders.items():
        origin, place = (os.path.normpath(os.path.join(top, folder)) for top in (source, target))
        done = _copy_folder(origin, names, place, checkpoint)
        copied.update({folder + name: each for name, each in done.items()})
    return copied


def _copy_folder(
    source: str, names: list[str], target: str, checkpoint: Callable[[], None]
) -> dict[str, Copied]:
    """Copy one folder's files. The folder is judged once for them all."""
    copied: dict[str, Copied] = {}
    if sys.platform != "win32":
        with ExitStack() as stack:
            try:
                origin = os.open(source, OPEN_FLAGS | os.O_DIRECTORY)
            except OSError:
                return copied
            stack.callback(os.close, origin)
            if final_path(origin) != source:
                return copied
            with os.scandir(origin) as entries:
                regular = {e.name for e in entries if e.is_file(follow_symlinks=False)}
            os.makedirs(target, exist_ok=True)
            stack.callback(os.close, place := os.open(target, os.O_RDONLY))
            for name in filter(regular.__contains__, names):
                try:
                    file = os.open(name, OPEN_FLAGS, dir_fd=origin)
                except OSError:
                    continue
                try:
                    status = os.fstat(file)
                    if status.st_nlink == 1 and stat.S_ISREG(status.st_mode):
                        if len(copied) % 256 == 0:
                            checkpoint()
                        made = clone(file, status, name, place, checkpoint)
                        copied[name] = Copied.of(status, made)
                finally:
                    os.close(file)
    return copied
