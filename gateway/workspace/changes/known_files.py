"""Recording a new copy, reading only the files that no earlier copy had. This blocks."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from eventlog import write_atomically
from gateway.workspace.changes.index_file import index_of
from gateway.workspace.changes.plain_files import Copied
from gateway.workspace.changes.snapshots import MAX_FILE_BYTES, Snapshots

_SETTLED_NS = 2 * 10**9  # a change within a file system's clock tick may leave the same times


def record_copy(
    snapshots: Snapshots, files: Mapping[str, Copied | None], ignores: bytes, began_ns: int
) -> tuple[str, dict[str, str]]:
    """Return the tree of a copy that began at `began_ns`, and the id of each file stored whole."""
    assert snapshots.project, "only a copy has a project"
    # It lies with the objects that it names, and goes when they do.
    note = snapshots.project.git_dir / "known-files"
    known: dict[str, str] = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.msgpack.decode(note.read_bytes(), type=dict[str, str])
    ids, entries, others = {}, [], []
    for path, copied in files.items():
        if copied and (id_ := known.get(copied.version)):
            ids[path] = id_
            entries.append((path, id_, copied.stamp))
        else:
            others.append(path)
    tree = snapshots.start(index_of(entries), others, ignores)
    large = {p for p in others if (c := files[p]) and c.size > MAX_FILE_BYTES}
    if len(others) > len(large):
        with snapshots.git.stream("ls-files", "--stage", "-z") as output:
            ids = {field.partition("\t")[2]: field[7:47] for field in output.fields()}
        ids = {path: id_ for path, id_ in ids.items() if path not in large}
        settled = {
            copied.version: ids[path]
            for path, copied in files.items()
            if copied and path in ids and copied.changed_ns < began_ns - _SETTLED_NS
        }
        if settled != known:
            with suppress(OSError):  # on Windows, another copy may be reading it
                write_atomically(note, msgspec.msgpack.encode(settled))
    return tree, ids
