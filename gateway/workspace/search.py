"""Searching. git finds the lines, and their text is then read through the policy.

So nothing that git read is ever passed on, whatever it followed to get there.
"""

from collections.abc import Generator, Iterable, Iterator
from io import BufferedReader
from itertools import groupby, islice

from msgspec import Struct

from gateway.errors import Refusal
from gateway.masking import Masker, key_material, may_be_key_material
from gateway.text import shorten
from gateway.workspace import paths
from gateway.workspace.git import Git, GitFailed, Output
from gateway.workspace.policy import Policy
from gateway.workspace.reading import SAMPLE_BYTES, encoding_of_file

LINE_LENGTH = 300
_LINE_BYTES = 1 << 20  # of a longer line, only this much is looked at


class Query(Struct, frozen=True):
    text: str
    globs: list[str]
    regex: bool
    ignore_case: bool
    context_lines: int
    files_only: bool


class Match(Struct):
    path: str
    line: int
    text: str
    before: list[str]
    after: list[str]


class Hit(Struct, frozen=True):
    path: str
    line: int
    column: int


def hits(git: Git, policy: Policy, query: Query) -> Generator[Hit]:
    """In path order. Closing the iterator ends git."""
    try:
        yield from _grep(git, policy, query, "-P" if query.regex else "-F")
    except GitFailed as failure:
        if "USE_LIBPCRE" not in failure.stderr:
            raise _explained(failure, query) from None
        yield from _grep(git, policy, query, "-E")  # this git was built without PCRE


def matches(
    policy: Policy, found: Iterable[Hit], query: Query, masker: Masker
) -> Iterator[Match | None]:
    """One for each hit; None where the policy refuses the file, or it has changed meanwhile."""
    for path, group in groupby(found, lambda hit: hit.path):
        in_file = list(group)
        try:
            with policy.open(path) as file:
                yield from _read_matches(file, in_file, query.context_lines, masker)
        except Refusal:
            yield from [None] * len(in_file)


def _grep(git: Git, policy: Policy, query: Query, syntax: str) -> Iterator[Hit]:
    # --no-index walks the folder itself: into nested repositories, and never through a link.
    arguments = ["grep", "--no-index", "--exclude-standard", "--no-textconv", "--no-color", "-I"]
    arguments += ["-z", "-n", "--column", "--no-full-name", syntax, *["-i"] * query.ignore_case]
    patterns = [f":(glob){pattern}{below}" for pattern in query.globs for below in ("", "/**")]
    if patterns:
        git = git.using(GIT_LITERAL_PATHSPECS="0")
    # The query goes in on stdin, where nothing can take it for an option.
    with git.stream(
        *arguments, "-f", "-", "--", *patterns, stdin=query.text.encode() + b"\n", ok=(0, 1)
    ) as output:
        for path, in_file in groupby(_parse(output), lambda hit: hit.path):
            if not policy.blocks(path):
                yield from islice(in_file, 1 if query.files_only else None)


def _parse(output: Output) -> Iterator[Hit]:
    """Each record is path NUL line NUL column NUL text LF. A path may hold a line feed."""
    record, skipping = b"", False
    for piece in output.lines():
        if not skipping:
            record += piece
            if record.count(b"\0") < 3:
                continue
            path, line, column, _ = record.split(b"\0", 3)
            yield Hit(path.decode(errors="surrogateescape"), int(line), int(column))
        record, skipping = b"", not piece.endswith(b"\n")


def _explained(failure: GitFailed, query: Query) -> Refusal:
    if not query.regex:
        return failure
    problem = failure.stderr.strip().rpartition("': ")[2]
    return Refusal(
        "invalid_argument", f"This regex is not valid: {problem}. Escape it, or set regex to false."
    )


def _read_matches(
    file: BufferedReader, found: list[Hit], around: int, masker: Masker
) -> list[Match | None]:
    wanted = {n for hit in found for n in range(hit.line - around, hit.line + around + 1)}
    lines = _numbered(file, wanted)
    plain = all(map(bytes.isascii, lines.values()))
    encoding = "ascii" if plain else encoding_of_file(file) or "utf-8"
    texts = {n: line.decode(encoding, "replace").rstrip("\r\n") for n, line in lines.items()}
    if any(map(may_be_key_material, texts.values())):
        file.seek(0)
        masker = masker.also(key_material(file.read(SAMPLE_BYTES).decode("latin-1")))
    masked = dict(zip(texts, masker.mask("\n".join(texts.values())).split("\n"), strict=True))

    def near(first: int, last: int) -> list[str]:
        return [shorten(masked[n], LINE_LENGTH) for n in range(first, last + 1) if n in masked]

    def match(hit: Hit) -> Match:
        text = masked[hit.line]
        start = len(lines[hit.line][: hit.column].decode(encoding, "ignore")) - LINE_LENGTH // 3
        if len(text) > LINE_LENGTH and start > 0:
            text = "…" + text[min(start, len(text) - LINE_LENGTH + 1) :]
        before, after = near(hit.line - around, hit.line - 1), near(hit.line + 1, hit.line + around)
        return Match(paths.shown(hit.path), hit.line, shorten(text, LINE_LENGTH), before, after)

    return [match(hit) if hit.line in lines else None for hit in found]


def _numbered(file: BufferedReader, wanted: set[int]) -> dict[int, bytes]:
    """Those lines of a file, in order and in bounded memory."""
    found: dict[int, bytes] = {}
    first, begun = 1, b""
    while first <= max(wanted) and (chunk := file.read1(1 << 18)):
        *lines, begun = (begun + chunk).split(b"\n", max(wanted) - first + 1)
        found |= {n: lines[n - first] for n in sorted(wanted) if 0 <= n - first < len(lines)}
        first, begun = first + len(lines), begun[:_LINE_BYTES]
    return found | ({first: begun} if begun and first in wanted else {})
