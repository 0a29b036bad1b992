"""Reading a log. Readers take no lock, never write, and ignore an unfinished last line."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from eventlog.errors import DamagedLog
from eventlog.lines import GENESIS, Entry, Position, parse


def segment_path(folder: Path, first_seq: int) -> Path:
    return folder / f"{first_seq:020d}.jsonl"


def segments(folder: Path) -> list[Path]:
    """Return the segment files, oldest first."""
    names = os.listdir(folder) if folder.exists() else []
    return [folder / name for name in sorted(names) if re.fullmatch(r"[0-9]{20}\.jsonl", name)]


def read(folder: Path, after: Position | None = None) -> Iterator[Entry]:
    """Yield the entries in order, checking each line and the chain. Raises DamagedLog.

    With `after`, check only that this event is still in its place, and go on from there.
    """
    paths = segments(folder)
    if paths and int(paths[0].stem) != 1:
        raise DamagedLog(segment_path(folder, 1), 1, 1, "the first segment is missing")
    seq, prev, offset = 1, GENESIS, 0
    if after is not None:
        known = read_at(folder, after)
        seq, prev, offset = known.seq + 1, known.hash, known.offset + len(known.line)
        paths = [path for path in paths if int(path.stem) >= after.segment]
    for path in paths:
        segment = int(path.stem)
        if offset == 0 and segment != seq:
            raise DamagedLog(path, 1, seq, f"the segment should start at seq {seq}")
        with path.open("rb", buffering=1 << 16) as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n") and path == paths[-1]:
                    return
                try:
                    entry = parse(line, segment, offset)
                    if entry.seq != seq:
                        raise ValueError(f"found seq {entry.seq} in its place")
                    if entry.prev != prev:
                        raise ValueError(
                            "the chain breaks: this line or the one before was rewritten"
                        )
                except ValueError as error:
                    raise DamagedLog(path, seq - segment + 1, seq, str(error)) from None
                yield entry
                seq, prev, offset = seq + 1, entry.hash, offset + len(line)
        offset = 0


def read_at(folder: Path, position: Position) -> Entry:
    """Return the entry at a known position, whose hash may be shortened.

    Raises DamagedLog if it is no longer there.
    """
    path = segment_path(folder, position.segment)
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        file.seek(position.offset)
        entry = parse(file.readline(), position.segment, position.offset)
        if entry.seq == position.seq and entry.hash.startswith(position.hash):
            return entry
    line = position.seq - position.segment + 1
    raise DamagedLog(path, line, position.seq, "this event was in the log, and is cut or changed")


def salvage(folder: Path, only: Iterable[Position] | None = None) -> Iterator[Entry]:
    """Yield, in file order, every line that matches its own hash, whatever is around it.

    With `only`, yield just the entries that an earlier pass found there, in that order.
    """
    if only is None:
        for path in segments(folder):
            with path.open("rb") as file:
                while file.peek(1):
                    yield from _salvage_line(file, int(path.stem))
        return
    for segment, positions in groupby(only, lambda position: position.segment):
        with segment_path(folder, segment).open("rb") as file:
            for position in positions:
                file.seek(position.offset)
                yield from _salvage_line(file, segment)


def _salvage_line(file: BinaryIO, segment: int) -> list[Entry]:
    offset = file.tell()
    line = file.readline()
    # If a line feed was damaged, two good lines have become one.
    if joint := re.search(rb',"hash":"[0-9a-f]{64}"}(?=.?\{"seq":)', line):
        file.seek(offset + line.index(b'{"seq":', joint.end()))
        line = line[: joint.end()]
    try:
        return [parse(line[: line.rfind(b'"}') + 2] + b"\n", segment, offset)]
    except ValueError:
        return []


def unfinished_tail(folder: Path) -> bytes:
    """Return the bytes after the last whole line: a write in progress, or one cut by a crash."""
    paths = segments(folder)
    return _ending(paths[-1])[2] if paths else b""


def last_entry(folder: Path) -> Entry | None:
    """Return the newest entry without reading the rest, or None if the log is empty."""
    for path in reversed(segments(folder)):
        offset, line, _ = _ending(path)
        if line:
            try:
                return parse(line, int(path.stem), offset)
            except ValueError:
                # Only a full read can name the first bad line.
                return max(read(folder), key=lambda entry: entry.seq)
    return None


def _ending(path: Path) -> tuple[int, bytes, bytes]:
    """Return the offset of a file's last whole line, that line, and whatever follows it."""
    if path.stat().st_size == 0:
        return 0, b"", b""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = data.rfind(b"\n") + 1
        start = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
        return start, data[start:end], data[end:]
