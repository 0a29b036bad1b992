"""Working out how to merge the project, as it is now, into a thread's copy.

The project's files become the baseline, so that the review shows only the thread's own changes.
Text that both have changed gets conflict markers. In any other conflict the project's version
takes the path, and the thread's is set aside next to it. Everything here blocks.
"""

import posixpath
import stat
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from eventlog import BlobStore
from gateway.errors import Refusal
from gateway.workspace.changes import merging, project_files, trees
from gateway.workspace.changes.applying import Edit, Version
from gateway.workspace.changes.merging import ABSENT, EXECUTABLE, LINK, Source
from gateway.workspace.changes.project_files import PLAIN, File, entries_of, entry_of
from gateway.workspace.changes.snapshots import TOO_LARGE, nul_separated
from gateway.workspace.changes.thread_apply import source_of
from gateway.workspace.changes.thread_copy import ThreadCopy
from gateway.workspace.changes.three_way import Conflict, Content, merge
from gateway.workspace.changes.trees import Entry
from gateway.workspace.changes.unresolved import ASIDE, unresolved
from gateway.workspace.files import paths
from gateway.workspace.git.objects import parents

_IGNORES = ".gitignore"
_DELETED = b"The thread deleted the file beside this one, and the project has changed it since.\n"


class Refresh(Struct, frozen=True):
    edits: list[Edit]  # of the copy
    baseline: str
    conflicts: tuple[str, ...]  # also those of an earlier refresh that are still open


def plan_refresh(copy: ThreadCopy, staged: BlobStore, checkpoint: Callable[[], None]) -> Refresh:
    """Plan a refresh, and stage both versions of each file. The copy stays as it is."""
    found, source = copy.review(), source_of(copy)
    source.project.admit("")
    snapshots, thread = source.snapshots, copy.thread
    baseline, tree = entries_of(snapshots, found.baseline), entries_of(snapshots, found.tree)
    if thread.is_partial:
        wanted = {*baseline, *tree}
    else:
        shared = (copy.root / path for path in thread.dependencies)
        inside = [p.relative_to(copy.folder).as_posix() for p in shared if copy.folder in p.parents]
        wanted = project_files.paths_to_refresh(source.project, baseline, inside)
    files = dict(project_files.moved_on(source, baseline, wanted, checkpoint))
    planner = _Planner(source, baseline, tree, staged)
    planner.plan(planner.with_setup(files), checkpoint)

    conflicts = set(planner.conflicts)
    if thread.is_partial:  # it can't hold the project's side of these
        conflicts.update(_without_room(source, baseline.keys() - tree.keys(), tree, staged))
    if thread.conflicts:
        deltas = merging.changes_between(snapshots, found.baseline, found.tree)
        with suppress(Refusal):  # a file too large to read
            conflicts.update(path for path, _ in unresolved(source, deltas, thread.conflicts))
    entries = dict(zip(planner.taken, trees.stored(snapshots, planner.taken.values()), strict=True))
    edits = [edit for edit in planner.edits.values() if edit.old != edit.new]
    return Refresh(
        sorted(edits, key=lambda edit: edit.new is not None),
        trees.with_entries(snapshots, found.baseline, entries),
        tuple(paths.shown(path) for path in sorted(conflicts) if not source.project.blocks(path)),
    )


class _Planner:
    def __init__(
        self, source: Source, baseline: dict[str, Entry], tree: dict[str, Entry], staged: BlobStore
    ) -> None:
        self.edits: dict[str, Edit] = {}
        self.taken: dict[str, File] = {}  # into the baseline
        self.conflicts: set[str] = set()
        self._source, self._staged = source, staged
        self._baseline, self._tree = baseline, tree
        self._root, self._git = source.copy.root, source.snapshots.git
        self._deleted: set[str] = set()
        self._twins: dict[str, str] = {}  # the deleted paths, by their names in lower case
        self._below: dict[str, list[str]] = {}  # the thread's changed files in each folder
        for path, entry in tree.items():
            for folder in parents(path) if entry != baseline.get(path) else ():
                self._below.setdefault(folder, []).append(path)

    def with_setup(self, files: dict[str, File]) -> dict[str, File]:
        """Return the project's files with what `setup` wrote in them, as the baseline has it."""
        if not self._source.around_setup:
            return files
        written = trees.differences(self._source.snapshots, *self._source.around_setup)
        for path in files.keys() & written.keys():
            before, after = (None if entry[0] == ABSENT else entry for entry in written[path])
            file = files.pop(path)
            if entry_of(file) == before:
                continue
            try:
                both = merge(self._git, [self._content(before)], _of(file), self._content(after))
            except Conflict:
                if not self._tree.get(path) == self._baseline.get(path) == after:
                    files[path] = file  # the thread has changed it too
            else:
                files[path] = (file[0], both[1]) if file and both else None
        return {p: file for p, file in files.items() if entry_of(file) != self._baseline.get(p)}

    def plan(self, files: dict[str, File], checkpoint: Callable[[], None]) -> None:
        def stage(path: str) -> int:
            if files[path] is None:
                return 0
            return 1 if path in self._baseline or path in self._tree or _is_rules(path) else 2

        for number in range(3):
            batch = [path for path in sorted(files) if stage(path) == number]
            # The next snapshot would miss a file that the copy ignores, and show it as deleted.
            ignored = self._ignored(batch) if number == 2 else set()
            for path in batch:
                checkpoint()
                try:
                    if path not in ignored:
                        self._take(path, files[path])
                except Conflict:  # it stays as it is, and so does the baseline: an apply refuses it
                    self.conflicts.add(path)

    def _take(self, path: str, file: File) -> None:
        """Plan the edits that bring one of the project's files into the copy."""
        base, own = self._baseline.get(path), self._tree.get(path)
        if own is None and file is None:
            self.taken[path] = None
            return
        if own is None:
            self._clear_way(path)
        old = self._version(path)
        on_disk = (old.is_link, self._staged.get(old.digest)) if old else None
        if own == base and own:
            content = _of(file)
        else:
            thread = self._content(own) if own else on_disk
            content = self._merge(path, self._content(base), _of(file), thread, old)
        mode = file[0] if file else PLAIN
        if own and (not file or (own[0] != (base or file)[0] and LINK not in (own[0], mode))):
            mode = own[0]
        self._put(path, old, content and self._new_version(path, content, mode, old))
        self.taken[path] = file

    def _merge(
        self, path: str, base: Content, project: Content, thread: Content, old: Version | None
    ) -> Content:
        try:
            return merge(self._git, [base], project, thread)
        except Conflict as conflict:
            self.conflicts.add(path)
            if conflict.marked is None:
                note = None if old else Version(self._staged.put(_DELETED), 0o644, False)
                self._put_aside(path + ASIDE, old or note)
                return project
            return False, conflict.marked

    def _in_the_way(self, path: str) -> dict[str, str]:
        """Return the thread's files that a file can't be beside, and where each would be put."""
        found = {way: way + ASIDE for way in parents(path) if way in self._tree}
        found |= {each: path + ASIDE + each[len(path) :] for each in self._below.get(path, ())}
        return {each: aside for each, aside in found.items() if each not in self._deleted}

    def _clear_way(self, path: str) -> None:
        """Set aside the thread's file where this one needs a folder, or the reverse."""
        for each, aside in self._in_the_way(path).items():
            planned = self.edits.get(each)
            old = planned.old if planned else self._version(each)
            self._put_aside(aside, old)
            self._put(each, old, None)
            self.conflicts.discard(each)
            self.conflicts.add(min(each, path, key=len))

    def _put_aside(self, aside: str, version: Version | None) -> None:
        if self._version(aside):
            raise Conflict("an earlier version is still set aside")
        self._put(aside, None, version)

    def _put(self, path: str, old: Version | None, new: Version | None) -> None:
        self.edits[path] = Edit(path, old, new)
        if new is None:
            self._deleted.add(path)
            self._twins[path.casefold()] = path

    def _version(self, path: str) -> Version | None:
        if self._source.copy.is_blocked_link(path):
            raise Conflict("it is a hard link to a blocked file")
        twin = self._twins.get(path.casefold(), path)
        return merging.version_after(self._root, path, self._deleted, twin, self._staged)

    def _new_version(
        self, path: str, content: tuple[bool, bytes], git_mode: str, old: Version | None
    ) -> Version:
        digest = self._staged.put(content[1])
        if content[0]:
            return Version(digest, 0, True)
        mode = merging.mode_of(self._source.project.root / path, stat.S_IFREG) or 0o600
        mode = old.mode if old and not old.is_link else mode
        if (git_mode == EXECUTABLE) != bool(mode & stat.S_IXUSR):
            mode = mode | (mode & 0o444) >> 2 if git_mode == EXECUTABLE else mode & ~0o111
        return Version(digest, mode, False)

    def _content(self, entry: Entry | None) -> Content:
        if entry is None:
            return None
        [data] = self._source.snapshots.contents([entry[1]])
        if data.startswith(TOO_LARGE):
            raise Conflict("it is too large")
        return entry[0] == LINK, data

    def _ignored(self, files: list[str]) -> set[str]:
        """Return those of these paths that the copy ignores once the planned edits are made."""
        if not files:
            return set()
        with tempfile.TemporaryDirectory() as scratch:
            for name, rules in self._rules_above(files):
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(rules)
            git = replace(self._git, cwd=Path(scratch))
            git = git.using(GIT_WORK_TREE=scratch, GIT_LITERAL_PATHSPECS="0")
            command = ("check-ignore", "--no-index", "-z", "--stdin")
            names = nul_separated(f"./{path}" for path in files)
            with git.stream(*command, stdin=names, ok=(0, 1)) as output:
                return {name.removeprefix("./") for name in output.fields()}

    def _rules_above(self, files: list[str]) -> Iterable[tuple[str, bytes]]:
        for folder in {folder for file in files for folder in ("", *parents(file))}:
            name = posixpath.join(folder, _IGNORES)
            if edit := self.edits.get(name):
                if edit.new and not edit.new.is_link:
                    yield name, self._staged.get(edit.new.digest)
            elif merging.mode_of(self._root / name, stat.S_IFREG):
                yield name, (self._root / name).read_bytes()


def _without_room(
    source: Source, deleted: set[str], files: Iterable[str], staged: BlobStore
) -> Iterable[str]:
    """Yield the files that the project has a folder in place of, or a file above."""
    for path in files:
        try:
            merging.version_after(source.project.root, path, deleted, path, staged)
        except Conflict:
            yield path


def _of(file: File) -> Content:
    return (file[0] == LINK, file[1]) if file else None


def _is_rules(path: str) -> bool:
    return posixpath.basename(path) == _IGNORES
