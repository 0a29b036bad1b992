"""Tools that list, read and search a project's files."""

import heapq
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import groupby, islice
from typing import Annotated

from msgspec import Meta, Struct

from gateway.errors import Refusal
from gateway.tools.context import Call
from gateway.tools.definition import tool
from gateway.tools.paging import PAGE_BUDGET, Cursor, from_cursor, page, to_cursor
from gateway.tools.places import (
    InProject,
    Layer,
    LineNumber,
    Place,
    RelativePath,
    check_range,
    in_place,
)
from gateway.workspace.files import paths, search
from gateway.workspace.files.listing import Entry, Listing
from gateway.workspace.files.reading import read_lines
from gateway.workspace.git.command import git_problem

MAX_ENTRIES = 500
MAX_DEPTH = 64
MAX_MATCHES = 200
MAX_CONTEXT = 10
UNSEEN = (
    "Search can't see UTF-16, binary, ignored or blocked files, and finds accents and CJK only in "
    "UTF-8 files, not in cp1252 or GBK ones."
)

Glob = Annotated[
    Annotated[str, Meta(max_length=500)] | None,
    Meta(description="Such as *.py, *.{ts,tsx} or src/**/test_*. With no slash: at any depth."),
]


class ListFiles(InProject):
    relative_path: RelativePath = "."
    depth: Annotated[int, Meta(ge=1, description="Levels of folders. Ignored with `glob`.")] = 1
    glob: Glob = None
    cursor: Cursor = None


class Entries(Struct):
    entries: list[Entry]
    truncated: bool
    next_cursor: str | None


@tool("List files", read_only=True)
async def list_files(call: Call, args: ListFiles) -> Entries:
    """Lists a folder of a project, or with `glob` finds files by name at any depth. Ignored files
    and secrets are left out. If `truncated`, pass `next_cursor` back for more."""
    skip = from_cursor("files", args.cursor)
    globs = paths.globs(args.glob) if args.glob else None
    depth = MAX_DEPTH if globs else min(args.depth, MAX_DEPTH)

    def work(place: Place) -> Entries:
        folder = place.policy.admit(args.relative_path)
        with ExitStack() as stack:
            found = _entries(stack, place.layers(), folder, depth, globs)
            entries, more = page(islice(found, skip, None), MAX_ENTRIES)
        return Entries(entries, more, to_cursor("files", skip + len(entries)) if more else None)

    return await in_place(call, args, work)


def _entries(
    stack: ExitStack, layers: list[Layer], folder: str, depth: int, globs: list[str] | None
) -> Iterator[Entry]:
    """List a folder in every layer that has it, as one listing."""
    having = [layer for layer in layers if os.path.lexists(layer.policy.root / folder)]

    def listed(layer: Layer) -> Iterator[Entry]:
        rules = None if git_problem() else stack.enter_context(layer.rules())
        found = Listing(layer.policy, rules).entries(folder, depth, globs)
        return (entry for entry in found if entry.path not in layer.replaced)

    merged = heapq.merge(*map(listed, having or layers[:1]), key=lambda e: e.path.split("/"))
    return (next(same) for _, same in groupby(merged, lambda entry: entry.path))


class ReadFile(InProject):
    relative_path: RelativePath
    start_line: LineNumber = 1
    end_line: LineNumber | None = None


class FileLines(Struct):
    path: str
    content: str
    start_line: int
    end_line: int
    total_lines: int
    encoding: str
    truncated: bool
    note: str | None = None


@tool("Read a file", read_only=True)
async def read_file(call: Call, args: ReadFile) -> FileLines:
    """Reads a text file, or a range of its lines, in any common encoding. A long file is cut at a
    line's end: go on with `start_line`. Secret files are refused, and keys read `[masked]`."""
    check_range(args.start_line, args.end_line)

    def work(place: Place) -> FileLines:
        path = place.policy.admit(args.relative_path, is_file=True)
        policy = place.policy_for(path)
        with policy.open(path) as file:
            part = read_lines(file, args.start_line, args.end_line, PAGE_BUDGET, call.config.masker)
        note = (
            f"Go on with start_line={part.end_line + 1}."
            if part.end_line < part.total_lines
            else ""
        )
        if part.line_is_cut:
            note = f"Line {part.end_line} is too long, and only its start is shown. {note}".strip()
        name = paths.shown(path)
        call.files += [name, paths.shown(policy.follow(path))]
        return FileLines(
            name,
            part.content,
            args.start_line,
            part.end_line,
            part.total_lines,
            part.encoding,
            part.cut,
            note if part.cut else None,
        )

    return await in_place(call, args, work)


class SearchCode(InProject):
    query: Annotated[str, Meta(min_length=1, max_length=2000, description="Within one line.")]
    glob: Glob = None
    max_results: Annotated[int, Meta(ge=1, description=f"At most {MAX_MATCHES}.")] = 50
    regex: Annotated[bool, Meta(description="Take `query` for a Perl-style regex.")] = False
    ignore_case: bool = False
    context_lines: Annotated[int, Meta(ge=0, description=f"At most {MAX_CONTEXT}.")] = 0
    files_only: Annotated[bool, Meta(description="Only the first match of each file.")] = False
    cursor: Cursor = None


class Matches(Struct):
    matches: list[search.Match]
    truncated: bool
    next_cursor: str | None
    note: str | None


@tool("Search code", read_only=True)
async def search_code(call: Call, args: SearchCode) -> Matches:
    """Finds the lines of a project's files that hold `query`, literally and in exact case unless
    you say otherwise. It can't see UTF-16, binary, ignored or blocked files, and finds accents and
    CJK only in UTF-8 files, not in cp1252 or GBK ones. If `truncated`, pass `next_cursor` back."""
    if any(char in args.query for char in "\n\r\0"):
        raise Refusal("invalid_argument", "A query can't span lines. Search for one of them.")
    skip, limit = from_cursor("search", args.cursor), min(args.max_results, MAX_MATCHES)
    query = search.Query(
        text=args.query,
        globs=paths.globs(args.glob) if args.glob else [],
        regex=args.regex,
        ignore_case=args.ignore_case,
        context_lines=min(args.context_lines, MAX_CONTEXT),
        files_only=args.files_only,
    )

    def work(place: Place) -> Matches:
        place.policy.admit("")

        def in_every_layer() -> Generator[search.Match]:
            for layer in place.layers():
                with (
                    layer.rules() as git,
                    closing(search.search(git, layer.policy, query, call.config.masker)) as found,
                ):
                    yield from (match for match in found if match.path not in layer.replaced)

        with closing(in_every_layer()) as found:
            matches, more = page(islice(found, skip, None), limit)
        call.files += [match.path for match in matches]
        cursor = to_cursor("search", skip + len(matches)) if more else None
        return Matches(matches, more, cursor, None if matches else UNSEEN)

    return await in_place(call, args, work)


TOOLS = [list_files, read_file, search_code]
