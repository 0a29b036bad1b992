"""Copying a project's files into a private folder, and deleting such folders. This all blocks."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from gateway.errors import Refusal
from gateway.runner.second_process import SecondProcess
from gateway.workspace.changes.cloning import clone
from gateway.workspace.changes.plain_files import Copied, copy_folders
from gateway.workspace.files.handles import is_real
from gateway.workspace.files.policy import Policy

MANY = 2000  # files, from which a second process saves more than its start costs


def copy_files(
    project: Policy, allowed: Iterable[str], target: Path, checkpoint: Callable[[], None]
) -> dict[str, Copied | None]:
    """Copy the files whose names the policy allows. `checkpoint` raises to give up.

    Those that are deleted, special, or links to something off limits are left out. Other links
    map to None.
    """
    wanted, folders = list(allowed), defaultdict(list)
    for path in wanted:
        cut = path.rfind("/") + 1
        folders[path[:cut]].append(path[cut:])
    groups, places = list(folders.items()), (str(project.root), str(target))
    with SecondProcess(copy_folders, checkpoint) as second:
        if len(wanted) >= MANY:
            second.hand_over(*places, dict(groups[1::2]))
            del groups[1::2]
        second.do_here(*places, dict(groups))
        plain = {path: each for done in second.results() for path, each in done.items()}
    copied: dict[str, Copied | None] = {}
    for path in wanted:
        if path in plain:
            copied[path] = plain[path]
            continue
        checkpoint()
        try:
            copied[path] = _copy_file(project, path, target)
        except Refusal:
            if (folder := (target / path).parent) != target:
                with suppress(OSError):  # it may have been made for this file alone
                    folder.rmdir()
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


def _copy_file(project: Policy, path: str, root: Path) -> Copied | None:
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
        return Copied.of(status, clone(original.fileno(), status, str(target)))
