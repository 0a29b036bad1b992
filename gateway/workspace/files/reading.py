"""Reading some lines of a text file, in flat memory. Only a line feed ends a line, as in git."""

from io import BufferedReader, TextIOWrapper

from msgspec import Struct

from gateway.errors import Refusal
from gateway.masking import KEY_BYTES, Masker
from gateway.text import encoding_of, fit, json_length

SAMPLE_BYTES = 4 << 20  # the encoding is told from this much
_CHUNK = 1 << 20


class Excerpt(Struct):
    content: str
    end_line: int
    total_lines: int
    encoding: str
    cut: bool  # there are fewer lines than were asked for
    line_is_cut: bool  # there is only the start of one line


def encoding_of_file(file: BufferedReader) -> str | None:
    """Return a file's encoding, or None if it is binary. The file is left at its start."""
    file.seek(0)
    # A coloured log is text, although it has as many control characters as a binary file.
    encoding = encoding_of(file.read(SAMPLE_BYTES).replace(b"\x1b", b" "))
    file.seek(0)
    return "utf-8" if encoding == "ascii" else encoding


def read_lines(
    file: BufferedReader, first: int, last: int | None, budget: int, masker: Masker
) -> Excerpt:
    """Read lines `first` to `last`, or as many as fit in `budget` characters of JSON."""
    encoding = encoding_of_file(file)
    if encoding is None:
        raise Refusal("invalid_argument", "This is a binary file, and only text can be read.")
    with TextIOWrapper(file, encoding, errors="replace", newline="\n") as stream:
        before, text, total = _window(stream, first, budget + KEY_BYTES)
    if first > max(total, 1):
        raise Refusal("invalid_argument", f"The file has only {total} lines. Lower start_line.")
    reaches_end = len(text) < budget + KEY_BYTES
    # The dispatcher masks only whole secrets, and a range can start inside a key.
    if "PRIVATE KEY" in before + text:
        text = masker.mask(before + text).split("\n", before.count("\n"))[-1]
    text = text.replace("\r\n", "\n")
    last = min(last or total, total)
    rest = text.split("\n", last - first + 1)[last - first + 1 :]
    wanted = text[: len(text) - len(rest[0])] if rest else text
    if json_length(wanted) - 2 > budget:  # cutting it could split a token
        wanted = masker.mask(wanted)
    content = fit(wanted, budget)
    ends = first + content.count("\n") - 1
    if ends == last or (content == wanted and reaches_end):
        return Excerpt(content, last, total, encoding, False, False)
    if ends < first:
        return Excerpt(content, first, total, encoding, True, True)
    return Excerpt(content[: content.rindex("\n") + 1], ends, total, encoding, True, False)


def _window(stream: TextIOWrapper, first: int, length: int) -> tuple[str, str, int]:
    """Return some text before line `first`, `length` characters from it on, and the line count."""
    before, text, line, ending = "", "", 1, "\n"
    while chunk := stream.read(_CHUNK):
        feeds, ending = chunk.count("\n"), chunk[-1]
        if line < first:
            rest = chunk.split("\n", first - line)[-1] if line + feeds >= first else ""
            before = (before + chunk[: len(chunk) - len(rest)][-KEY_BYTES:])[-KEY_BYTES:]
            chunk = rest
        text += chunk[: length - len(text)]
        line += feeds
    return before, text, line - (ending == "\n")
