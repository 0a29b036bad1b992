"""Copying a project's files into a private folder, and deleting such folders. This all blocks."""

import os
import shutil
import stat
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path

from gateway.errors import Refusal
from gateway.workspace.changes.cloning import clone
from gateway.workspace.files.handles import OPEN_FLAGS, final_path, is_real
from gateway.workspace.files.policy import Policy

# The status of a regular file before it was read, and that of its copy. A link has none.
Copied = tuple[os.stat_result, os.stat_result] | None


def copy_files(
    project: Policy, allowed: Iterable[str], target: Path, checkpoint: Callable[[], None]
) -> dict[str, Copied]:
    """Copy the files whose names the policy allows. `checkpoint` raises to give up.

    Those that are deleted, special, or links to something off limits are left out.
    """
    folders = defaultdict(list)
    for path in allowed:
        folder, _, name = path.rpartition("/")
        folders[folder].append(name)
    copied: dict[str, Copied] = {}
    plain: dict[str, dict[str, Copied]] = {}

    def copy_plain(folder: str, may_stop: Callable[[], None]) -> None:
        source = project.root / folder
        plain[folder] = _copy_plain_files(source, folders[folder], target / folder, may_stop)

    _in_two_threads(copy_plain, folders, checkpoint)  # most of the time is the kernel's
    for folder, names in folders.items():
        prefix, done = f"{folder}/" if folder else "", plain[folder]
        for name in names:
            if name in done:
                copied[prefix + name] = done[name]
            else:
                checkpoint()
                with suppress(Refusal):
                    copied[prefix + name] = _copy_file(project, prefix + name, target)
        if folder and not done:
            with suppress(OSError):
                (target / folder).rmdir()
    return copied


def copy_extra(source: Path, target: Path) -> None:
    """Copy a file or folder of `copy_files`, which the policy does not judge."""
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    elif source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)


def is_under(path: str, folders: Iterable[str]) -> bool:
    """Return whether a path is at or below one of the folders, in any letter case."""
    return any(f"{path.casefold()}/".startswith(f"{folder.casefold()}/") for folder in folders)


def remove(folder: Path) -> None:
    """Delete a folder, including what is read-only in it. No link is followed."""
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        folder.chmod(0o700)
        for parent, folders, files in os.walk(folder):
            # Only Windows needs a file writable to delete it, and it may be a hard link.
            for name in (*folders, *(files if os.name == "nt" else ())):
                path = Path(parent, name)
                if is_real(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)


def _in_two_threads(
    work: Callable[[str, Callable[[], None]], None],
    items: Iterable[str],
    checkpoint: Callable[[], None],
) -> None:
    """Do the work for each item, giving it a checkpoint that is safe in its own thread."""
    pending, is_over = deque(items), threading.Event()

    def drain(may_stop: Callable[[], None]) -> None:
        while True:
            try:
                item = pending.popleft()
            except IndexError:
                return
            work(item, may_stop)

    def stop_if_over() -> None:
        if is_over.is_set():
            raise CancelledError

    with ThreadPoolExecutor(1) as pool:
        helper = pool.submit(drain, stop_if_over)
        try:
            drain(checkpoint)
            while not wait([helper], 0.1).done:
                checkpoint()
        finally:
            is_over.set()
        helper.result()


def _copy_plain_files(
    source: Path, names: list[str], target: Path, checkpoint: Callable[[], None]
) -> dict[str, Copied]:
    """Copy a folder's regular files that have one name. The folder is judged once for them all."""
    copied: dict[str, Copied] = {}
    if sys.platform != "win32":
        with ExitStack() as stack:
            try:
                origin = os.open(source, OPEN_FLAGS | os.O_DIRECTORY)
            except OSError:
                return copied
            stack.callback(os.close, origin)
            if final_path(origin) != str(source):
                return copied
            with os.scandir(origin) as entries:
                regular = {e.name for e in entries if e.is_file(follow_symlinks=False)}
            target.mkdir(parents=True, exist_ok=True)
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
                        copied[name] = status, clone(file, status, name, place, checkpoint)
                finally:
                    os.close(file)
    return copied


def _copy_file(project: Policy, path: str, root: Path) -> Copied:
    source, target = project.root / path, root / path
    if not is_real(source.parent):
        raise Refusal("denied", "It is behind a link.")
    if source.is_symlink():
        real = project.follow(path, is_file=not source.is_dir())
        link = os.readlink(source)
        if os.path.isabs(link):  # it would lead back into the project
            link = os.path.relpath(project.root / real, source.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(link, source.is_dir())
        return None
    with project.open(path) as original:
        target.parent.mkdir(parents=True, exist_ok=True)
        status = os.fstat(original.fileno())
        return status, clone(original.fileno(), status, str(target))
