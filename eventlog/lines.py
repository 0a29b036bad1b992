"""The format of one line, without I/O.

    {"seq":7,"at":"...Z","event":{...},"prev":"<hex>","hash":"<hex>"}

`hash` is the SHA-256 of the stored bytes before the final `,"hash":`, so a line can be checked
without understanding, or re-encoding, its event.
"""

import time
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256

import msgspec

GENESIS = "0" * 64
_SEAL = b',"hash":"%s"}\n'
_SEAL_LENGTH = len(_SEAL % GENESIS.encode())


class Position(msgspec.Struct, frozen=True):
    """Identifies an event, and says where its line starts."""

    seq: int
    hash: str
    segment: int
    offset: int

    @property
    def receipt(self) -> str:
        return f"{self.seq}:{self.hash}"


class Entry(msgspec.Struct, gc=False):
    """One verified line of the log. `event` is still JSON, for the caller to decode."""

    seq: int
    at: str
    event: msgspec.Raw
    prev: str
    hash: str
    line: bytes = b""
    segment: int = 0
    offset: int = 0

    @property
    def position(self) -> Position:
        return Position(self.seq, self.hash, self.segment, self.offset)

    @property
    def receipt(self) -> str:
        return self.position.receipt


_decode = msgspec.json.Decoder(Entry).decode


def timestamp(moment: datetime | None = None) -> str:
    """Format a time (by default, now) as RFC 3339 in UTC, at a fixed width so that it sorts."""
    if moment:
        return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    second, microsecond = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{_whole_second(second)}.{microsecond:06}Z"


@lru_cache(maxsize=1)
def _whole_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def seal(seq: int, at: str, event: bytes, prev: str) -> Entry:
    """Make the line that follows the one whose hash is `prev`."""
    if b"\n" in event:
        raise ValueError("an event must be encoded on one line")
    body = b'{"seq":%d,"at":"%s","event":%s,"prev":"%s"' % (seq, at.encode(), event, prev.encode())
    digest = sha256(body).hexdigest()
    return Entry(seq, at, msgspec.Raw(event), prev, digest, body + _SEAL % digest.encode())


def parse(line: bytes, segment: int, offset: int) -> Entry:
    """Parse a line and check it against its own hash. Raises ValueError with the reason."""
    if not line.endswith(_SEAL % sha256(line[:-_SEAL_LENGTH]).hexdigest().encode()):
        if line.endswith(b"\r\n"):
            raise ValueError("the line ends in CRLF; something converted the file's line ends")
        raise ValueError("the line does not match its hash")
    try:
        entry = _decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the line is not an event ({error})") from None
    entry.line, entry.segment, entry.offset = line, segment, offset
    return entry
