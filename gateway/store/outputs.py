"""Long text and process output: into blobs, and back out in pieces."""

import threading
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from eventlog import BlobStore
from gateway.domain.events import TaskFinished
from gateway.domain.values import Output, Text
from gateway.masking import KEY_BYTES, Masker, StreamMasker
from gateway.store.folder import StateFolder
from gateway.text import decode

STREAMS = ("stdout", "stderr")
OPENING_LENGTH = 1000
_DECODED_BYTES = 4 << 20  # longer output is taken for UTF-8, to keep memory flat

# Windows can't delete a spool while a reader has it open.
_spool_lock = threading.Lock()


def keep_text(blobs: BlobStore, masked: str) -> Text:
    if len(masked) <= OPENING_LENGTH:
        return Text(masked)
    return Text(masked[:OPENING_LENGTH], blobs.put(masked.encode()))


def whole_text(blobs: BlobStore, text: Text) -> str:
    """Raises FileNotFoundError if the blob is absent."""
    return blobs.get(text.blob).decode(errors="replace") if text.blob else text.opening


def text_of(blobs: BlobStore, output: Output | None, masker: Masker) -> Text:
    """A program's output as a result, in whichever encoding it was printed."""
    if output is None:
        return Text("")
    if output.size <= _DECODED_BYTES:
        return keep_text(blobs, masker.mask(decode(blobs.get(output.raw))))
    return Text(blobs.get(output.masked, 0, OPENING_LENGTH).decode(errors="ignore"), output.masked)


def last_lines(data: bytes, limit: int) -> bytes:
    """The end of `data`, from the start of a line where there is one, so that it still decodes."""
    return data if len(data) <= limit else data[-limit:].split(b"\n", 1)[-1] or data[-limit:]


class Capture:
    """One stream of a running task, spooled twice: exactly, and masked.

    Masking at capture means that recovery, replay and export need no secret.
    """

    def __init__(self, folder: StateFolder, task_id: str, stream: str, masker: Masker) -> None:
        self._raw, self._masked = _spools(folder, task_id, stream)
        self._masker = StreamMasker(masker)

    def write(self, data: bytes) -> bytes:
        """Returns what it added to the masked spool. No data means the end of the stream."""
        masked = self._masker.feed(data, final=not data)
        _append(self._raw, data)
        _append(self._masked, masked)
        return masked


def sealed(folder: StateFolder, ending: TaskFinished) -> TaskFinished:
    stdout, stderr = (_seal(folder, ending.task_id, stream) for stream in STREAMS)
    return replace(ending, stdout=stdout, stderr=stderr)


def _seal(folder: StateFolder, task_id: str, stream: str) -> Output | None:
    """Copy a stream's spools into the blob store. None if it stayed empty."""
    raw, masked = _spools(folder, task_id, stream)
    if not raw.exists():
        return None
    size = raw.stat().st_size
    masked.touch()
    # The spools stay until the event is on disk: a crash before that can seal them again.
    return Output(folder.blobs.put_file(raw), folder.blobs.put_file(masked), size)


def keep_streams(
    folder: StateFolder, task_id: str, raw: Iterable[bytes], masked: Iterable[bytes]
) -> Output | None:
    """Store a task's patch in both its forms."""
    for spool, chunks in zip(_spools(folder, task_id, "patch"), (raw, masked), strict=True):
        with spool.open("wb") as file:
            file.writelines(chunks)
    return _seal(folder, task_id, "patch")


def release_last_line(folder: StateFolder, task_id: str, masker: Masker) -> None:
    """After a crash: add the unfinished line that masking was still holding back."""
    for stream in STREAMS:
        raw, masked = _spools(folder, task_id, stream)
        if _ending(masked, 1) in (b"", b"\n"):
            text = _ending(raw, KEY_BYTES).decode(errors="replace")
            _append(masked, masker.mask(text).rpartition("\n")[2].encode())


def discard_spools(folder: StateFolder, task_id: str = "*") -> None:
    with _spool_lock:
        for path in folder.spools.glob(f"{task_id}.*"):
            path.unlink()


def raw_spool(folder: StateFolder, task_id: str, stream: str) -> Path:
    return _spools(folder, task_id, stream)[0]


def read_spool(folder: StateFolder, task_id: str, stream: str, start: int, length: int) -> bytes:
    """Masked output of a task that is still running."""
    _, masked = _spools(folder, task_id, stream)
    with _spool_lock:
        if not masked.exists():
            return b""
        with masked.open("rb") as file:
            file.seek(start)
            return file.read(length)


def _spools(folder: StateFolder, task_id: str, stream: str) -> tuple[Path, Path]:
    return folder.spools / f"{task_id}.{stream}", folder.spools / f"{task_id}.{stream}.masked"


def _append(spool: Path, data: bytes) -> None:
    if data:
        with spool.open("ab") as file:
            file.write(data)


def _ending(spool: Path, length: int) -> bytes:
    if not spool.exists():
        return b""
    with spool.open("rb") as file:
        file.seek(max(spool.stat().st_size - length, 0))
        return file.read()
