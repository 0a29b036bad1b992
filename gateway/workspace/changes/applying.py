"""Putting planned edits into a project, and taking them out again.

Both versions of every file are staged first, so that the edits can be undone after a crash.
A file that is at neither version has been edited by someone meanwhile, and is left alone.
"""

import json
import os
import stat
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

import eventlog
from eventlog import BlobStore
from gateway.workspace.changes.snapshots import MAX_FILE_BYTES
from gateway.workspace.files.handles import is_real

TEMPORARY = ".agents-mcp-gateway.tmp"  # one fixed name, so that what a crash left can be found
SCRATCH_NAMES = (TEMPORARY,)


class Version(Struct, frozen=True):
    """Identifies what a file or link holds at one moment."""

    digest: str  # of the content, or of a link's target
    mode: int
    is_link: bool


class Edit(Struct, frozen=True):
    """Replaces one version of a file with another. None means that the file is absent."""

    path: str
    old: Version | None
    new: Version | None
    folder_modes: tuple[int, ...] = ()  # for the folders above it, nearest first, if any is missing


class Staging:
    """Keeps an apply's edits and both versions of each file on disk, so that it can be undone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blobs = BlobStore(folder / "blobs")
        self._plan = folder / "edits.json"

    def save(self, edits: list[Edit]) -> None:
        eventlog.make_folder(self.folder)
        # json rather than msgspec, which refuses the surrogates of a name that isn't UTF-8.
        eventlog.write_atomically(self._plan, json.dumps(msgspec.to_builtins(edits)).encode())

    def load(self) -> list[Edit]:
        if not self._plan.exists():
            return []
        return msgspec.convert(json.loads(self._plan.read_bytes()), list[Edit])


def version_at(path: Path, staged: BlobStore | None = None) -> Version | None:
    """Return the version of the file at a path, or None if there is no file.

    With `staged`, its content is saved there. Raises OSError if it could not be put back.
    """
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return None
    is_link = stat.S_ISLNK(status.st_mode)
    if not (is_link or stat.S_ISREG(status.st_mode)) or status.st_size > MAX_FILE_BYTES:
        raise OSError(f"{path} is not an ordinary file")
    content = os.fsencode(os.readlink(path)) if is_link else path.read_bytes()
    digest = staged.put(content) if staged else sha256(content).hexdigest()
    return Version(digest, 0 if is_link else stat.S_IMODE(status.st_mode), is_link)


def perform(root: Path, edits: list[Edit], staged: BlobStore, begun: list[Edit]) -> None:
    """Make the edits, adding each to `begun` as it starts.

    If this raises OSError, the caller must `undo` those in `begun`.
    """
    for edit in edits:
        if not _is_at(root / edit.path, edit.old):
            raise OSError(f"{edit.path} changed while the changes were being applied")
        begun.append(edit)
        _put(root, edit, edit.new, staged)


def undo(root: Path, edits: list[Edit], staged: BlobStore) -> list[str]:
    """Reverse the edits, and return the paths that could not be restored. It is safe to repeat."""
    stuck = []
    for edit in reversed(edits):
        target = root / edit.path
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                target.with_name(TEMPORARY).unlink()
            if _is_at(target, edit.new) or (edit.old is None and _is_at(target, None)):
                _put(root, edit, edit.old, staged)
            elif edit.old and _is_at(target, edit.old):
                _set_mode(target, edit.old)
            else:
                stuck.append(edit.path)
        except OSError:
            stuck.append(edit.path)
    return stuck


def _is_at(path: Path, version: Version | None) -> bool:
    """Return whether a path holds this version. Modes are ignored: not every disk keeps them."""
    found = version_at(path) if is_real(path.parent) else None
    return (found and (found.digest, found.is_link)) == (
        version and (version.digest, version.is_link)
    )


def _put(root: Path, edit: Edit, version: Version | None, staged: BlobStore) -> None:
    target = root / edit.path
    if version is None:
        if is_real(target.parent):
            _delete(root, target)
        return
    if not is_real(target.parent):
        raise OSError(f"a link is in the way of {edit.path}")
    _make_folder(target.parent, edit.folder_modes)
    if target.is_dir() and not target.is_symlink():
        for folder, _, _ in os.walk(target, topdown=False):
            os.rmdir(folder)  # fails unless the deletions have emptied it
    temporary = target.with_name(TEMPORARY)
    temporary.unlink(missing_ok=True)
    if version.is_link:
        temporary.symlink_to(os.fsdecode(staged.get(version.digest)))
    else:
        eventlog.write_new(temporary, staged.get(version.digest), version.mode & 0o600)
        _copy_owner(target, temporary)
        _set_mode(temporary, version)
    os.replace(temporary, target)
    eventlog.sync_folder(target.parent)


def _make_folder(folder: Path, modes: tuple[int, ...]) -> None:
    """Create a folder and its parents, none of them more open than its mode at any moment."""
    if not modes:
        eventlog.make_folder(folder)
    elif not folder.is_dir():
        _make_folder(folder.parent, modes[1:])
        mode = modes[0] | stat.S_IRWXU
        folder.mkdir(mode, exist_ok=True)
        if (made := folder.stat().st_mode) & 0o777 != mode:  # the umask took some away
            folder.chmod(mode | made & stat.S_ISGID)
        eventlog.sync_folder(folder.parent)


def _copy_owner(original: Path, replacement: Path) -> None:
    """Give a file the owner and group of the one it replaces, as far as the system allows."""
    if sys.platform != "win32":
        with suppress(OSError):
            status = os.lstat(original)
            os.chown(replacement, -1, status.st_gid, follow_symlinks=False)
            os.chown(replacement, status.st_uid, -1, follow_symlinks=False)


def _set_mode(path: Path, version: Version) -> None:
    if not version.is_link and stat.S_IMODE(path.stat().st_mode) != version.mode:
        path.chmod(version.mode)


def _delete(root: Path, target: Path) -> None:
    """Delete a file, and the folders that this leaves empty, as git does."""
    if target.is_symlink() or target.is_file():
        target.unlink()
    folder = target.parent
    with suppress(OSError):
        while folder != root:
            folder.rmdir()
            folder = folder.parent
    if folder.is_dir():
        eventlog.sync_folder(folder)
