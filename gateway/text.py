"""Turning bytes into text, and text into something safe to store, send or print."""

import json
import locale
import re

import chardet
import msgspec
from chardet import EncodingEra

_CODE_PAGE = [page for page in (locale.getencoding(),) if re.fullmatch(r"cp\d{3,4}", page)]
_LOCAL_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030", *_CODE_PAGE)

_TERMINAL_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
# Control characters, and those that reorder or break a line or aren't drawn at all.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
    r"\u00ad\u200b\u2060-\u2064\ufeff\U000e0000-\U000e007f]"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def encoding_of(data: bytes) -> str | None:
    """Return the name of the data's encoding, or None if it is binary."""
    # Among the obsolete encodings are UTF-7, HZ and EBCDIC. ASCII can pass for those, and a
    # secret that is garbled that way would not be masked.
    found = chardet.detect(data, max_bytes=len(data) or 1, encoding_era=EncodingEra.MODERN_WEB)
    return found["encoding"]


def decode(data: bytes) -> str:
    """Decode data in its detected encoding. Binary data is read as UTF-8, with replacements."""
    return data.decode(encoding_of(data) or "utf-8", "replace")


def local_encoding_of(data: bytes) -> str:
    """Return the encoding of a config or a message that was saved on this machine.

    Only this machine's encodings are considered. One accent in a path is too little to tell the
    world's apart, and a wrong guess there names another folder.
    """
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_LOCAL_ENCODINGS)
    return found["encoding"] or "utf-8"


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and odd file names bring and UTF-8 can't hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def shorten(text: str, limit: int) -> str:
    """Cut text to `limit` characters, ending in an ellipsis if it was longer."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def json_length(value: object) -> int:
    """Return the number of characters that a value takes as JSON."""
    return len(msgspec.json.encode(value).decode())


def fit(text: str, budget: int) -> str:
    """Return a prefix of `text` that takes at most `budget` characters as JSON, with escapes."""
    text = text[:budget]
    while (length := json_length(text) - 2) > budget:
        text = text[: len(text) * budget // length]
    return text


def without_colour(text: str) -> str:
    """Remove a terminal's escape sequences."""
    return _TERMINAL_SEQUENCE.sub("", text)


def printable(line: str) -> str:
    """Escape the characters that could control a terminal, hide text or break the line."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), line)


def printable_json(text: str) -> str:
    """Escape the unprintable characters that JSON allows, without changing its meaning."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in "\n\x7f" else json.dumps(m[0])[1:-1], text)
