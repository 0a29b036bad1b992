"""Finding the files in which a project has moved on from a copy's baseline."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping

from gateway.errors import Refusal
from gateway.workspace.changes.copies import is_under
from gateway.workspace.changes.merging import (
    EXECUTABLE,
    LINK,
    Source,
    is_withheld_link,
    why_withheld,
)
from gateway.workspace.changes.snapshots import MAX_FILE_BYTES, Snapshots, files_in
from gateway.workspace.changes.trees import Entry
from gateway.workspace.dependencies.finding import installed_in
from gateway.workspace.files.handles import is_real
from gateway.workspace.files.policy import Policy
from gateway.workspace.git.objects import object_id
from gateway.workspace.git.repository import git_for_files

PLAIN = "100644"

File = tuple[str, bytes] | None  # git's mode and the content; None if it is absent


def entries_of(snapshots: Snapshots, tree: str) -> dict[str, Entry]:
    with snapshots.git.stream("ls-tree", "-r", "-z", "--full-tree", tree) as output:
        fields = [field.split("\t", 1) for field in output.fields()]
    return {path: (facts[:6], facts.rpartition(" ")[2]) for facts, path in fields}


def entry_of(file: File) -> Entry | None:
    return (file[0], object_id("sha1", "blob", file[1])) if file else None


def paths_to_refresh(
    project: Policy, baseline: Mapping[str, Entry], dependencies: list[str]
) -> set[str]:
    """Return the project's unignored files, and the baseline's that it no longer has."""
    with git_for_files(project.root) as git:
        listed = {path for path in files_in(git, "--cached") if not project.blocks(path)}
    installed = (*dependencies, *installed_in(project.root, sorted(listed)))
    for path in baseline.keys() - listed:
        if _kind(project, path) in (None, stat.S_IFDIR):
            listed.add(path)
    return {path for path in listed if not is_under(path, installed)}


def moved_on(
    source: Source, baseline: Mapping[str, Entry], wanted: set[str], checkpoint: Callable[[], None]
) -> Iterator[tuple[str, File]]:
    """Yield each of these files that differs from the baseline and may be refreshed."""
    project = source.project
    for path in sorted(wanted):
        checkpoint()
        old = baseline.get(path)
        if project.blocks(path) or is_under(path, source.extras):
            continue
        try:
            file = _read(project, path)
        except (OSError, Refusal):
            continue  # unreadable or off limits is not deleted
        if entry_of(file) == old:
            continue
        # The baseline may hold what an apply withheld, and then the copy is its only home.
        if old and why_withheld(project, source.extras, path):
            continue
        if old and old[0] == LINK:
            [link] = source.snapshots.contents([old[1]])
            if is_withheld_link(source, path, os.fsdecode(link)):
                continue
        yield path, file


def _kind(project: Policy, path: str) -> int | None:
    """Return the type of what is at a path, or None if nothing is or it is behind a link."""
    try:
        status = os.lstat(project.root / path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.S_IFMT(status.st_mode) if is_real((project.root / path).parent) else None


def _read(project: Policy, path: str) -> File:
    """Return a file as a new copy would hold it."""
    place, kind = project.root / path, _kind(project, path)
    if kind in (None, stat.S_IFDIR):
        return None
    if kind == stat.S_IFLNK:
        real, link = project.follow(path, is_file=not place.is_dir()), os.readlink(place)
        if os.path.isabs(link):  # it would lead back into the project
            link = os.path.relpath(project.root / real, place.parent)
        return LINK, os.fsencode(link.replace(os.sep, "/"))
    with project.open(path) as file:
        status = os.fstat(file.fileno())
        if status.st_size > MAX_FILE_BYTES:
            raise OSError(f"{path} is too large")
        is_executable = status.st_mode & stat.S_IXUSR and os.name != "nt"
        return EXECUTABLE if is_executable else PLAIN, file.read()
