"""Packing git objects, to keep snapshots small and to share them. Everything here blocks."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gateway.workspace.files.handles import OPEN_FLAGS
from gateway.workspace.git.command import Git

_MERGED_BYTES = 32 << 20  # of older packs, which bounds the time that compacting takes
_IDS_START = 8 + 256 * 4  # in a pack's index, after the header and the counts
_SETTINGS = {
    "core.bigFileThreshold": "100m",
    "pack.indexVersion": "2",
    "pack.packSizeLimit": "0",
    "pack.windowMemory": "128m",
    "pack.writeReverseIndex": "false",
}


def write_pack(git: Git, ids: Iterable[str], folder: Path, *options: str) -> Path:
    """Write these objects to a new pack in a folder, and return the path of its index."""
    folder.mkdir(parents=True, exist_ok=True)
    listing = "".join(f"{id_}\n" for id_ in ids).encode()
    arguments = ("--quiet", "--delta-base-offset", *options, str(folder / "pack"))
    name = git.using(_SETTINGS).run("pack-objects", *arguments, stdin=listing)
    return folder / f"pack-{name.decode().strip()}.idx"


def store_files(git: Git, files: Iterable[Path]) -> None:
    """Write small files straight into packs, which is far quicker than an object each."""
    batch = bytearray()

    def flush() -> None:
        git.run("fast-import", "--quiet", "--depth=0", stdin=bytes(batch))
        batch.clear()

    for path in files:
        with suppress(OSError), open(os.open(path, OPEN_FLAGS), "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, _MERGED_BYTES)) or b""
            batch += b"blob\ndata %d\n%b\n" % (len(data), data)
        if len(batch) > _MERGED_BYTES:
            flush()
    flush()


def ids_in(index: Path) -> list[str]:
    """Return the ids of the objects in a pack."""
    with index.open("rb") as file:
        count = int.from_bytes(file.read(_IDS_START)[-4:])
        return file.read(count * 20).hex(" ", 20).split()


def delete_pack(index: Path) -> None:
    """Delete a pack, unless Windows refuses because it is being read."""
    with suppress(OSError):
        for file in (index.with_suffix(".pack"), index, index.with_suffix(".rev")):
            if os.name == "nt" and file.exists():
                file.chmod(0o600)
            file.unlink(missing_ok=True)


def compact(git: Git, git_dir: Path, *, find_deltas: bool = True) -> None:
    """Put a git directory's loose objects and its small packs into one pack.

    No object is dropped, since the trees that threads and tasks still need have no refs.
    """
    objects = git_dir / "objects"
    ids = [file.parent.name + file.name for file in objects.glob("??/" + "?" * 38)]
    sizes = {
        file.with_suffix(".idx"): file.stat().st_size for file in objects.glob("pack/pack-*.pack")
    }
    merged, room = [], _MERGED_BYTES
    for index in sorted(filter(Path.exists, sizes), key=sizes.__getitem__):
        if (room := room - sizes[index]) >= 0:
            merged.append(index)
    if not ids and len(merged) < 2:
        return
    ids += (id_ for index in merged for id_ in ids_in(index))
    written = write_pack(git, ids, objects / "pack", f"--window={10 if find_deltas else 0}")
    for index in set(merged) - {written}:
        delete_pack(index)
    git.run("prune-packed", "--quiet")
