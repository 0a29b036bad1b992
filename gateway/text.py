"""Turning bytes into text, and text into something safe to store, send or print."""

import json
import locale
import re
from collections.abc import Sequence

import chardet
import msgspec

# The fewer the candidates, the better the guess for a text with only an accent or two.
_ANSI = [page for page in (locale.getencoding(),) if re.fullmatch(r"cp(125\d|874|932|949)", page)]
WRITTEN_HERE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030", *_ANSI)
ANYWHERE = (*WRITTEN_HERE, "utf-16-le", "utf-16-be", "utf-32", "cp1251", "cp932", "cp949", "big5")

_TERMINAL_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
# Control characters, and those that reorder or break a line or aren't drawn at all.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
    r"\u00ad\u200b\u2060-\u2064\ufeff\U000e0000-\U000e007f]"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def encoding_of(data: bytes, among: Sequence[str] = ANYWHERE) -> str | None:
    """None for binary data."""
    # Colour codes don't make a log binary, and a sample would miss a late accent.
    plain = data.replace(b"\x1b", b" ")
    return chardet.detect(plain, max_bytes=len(data) or 1, include_encodings=among)["encoding"]


def decode(data: bytes, among: Sequence[str] = ANYWHERE) -> str:
    return data.decode(encoding_of(data, among) or "utf-8", "replace")


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and odd file names bring and UTF-8 can't hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def json_length(value: object) -> int:
    return len(msgspec.json.encode(value).decode())


def fit(text: str, budget: int) -> str:
    """A start of `text` that takes at most `budget` characters as JSON, escapes included."""
    text = text[:budget]
    while (length := json_length(text) - 2) > budget:
        text = text[: len(text) * budget // length]
    return text


def without_colour(text: str) -> str:
    return _TERMINAL_SEQUENCE.sub("", text)


def printable(line: str) -> str:
    """One line that can't move the cursor, recolour a terminal or pass for two lines."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), line)


def printable_json(text: str) -> str:
    """The same JSON, with the control characters that JSON itself allows escaped as well."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in "\n\x7f" else json.dumps(m[0])[1:-1], text)
