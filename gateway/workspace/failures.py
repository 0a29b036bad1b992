"""Picking out the lines of a check's output that say what failed."""

import re
from collections.abc import Iterable

from gateway.text import shorten, without_colour

MOST_LINES = 20
LINE_LENGTH = 200

_FAILURE = re.compile(
    r"""^[ \t]{0,16}(?:
        (?:FAILED|ERROR|FAIL):?[ \t]+\S     # pytest, unittest, jest, vitest and go
      | ---\ FAIL:                          # go
      | not\ ok\ (?!.*\#\ (?i:todo|skip))   # TAP, which node:test prints
      | [●✕✖✗\xd7]\ (?!Console|failing\ tests) # jest, vitest and node:test
      | \d{1,4}\)\ \S                       # mocha, rspec and playwright
      | test\ \S+\ \.\.\.\ FAILED           # cargo test
      | error(?:\[\w+\])?:\ \S              # rustc, and many others
      | \d+:\d+\ +error\ \S                 # eslint
      | \S{1,300}[:)]\ (?:-\ )?error\b      # tsc, mypy, gcc and javac
      | \S{1,300}:\d+:\d+:\ [A-Z]+\d+\b     # ruff and flake8
    ).*""",
    re.MULTILINE | re.VERBOSE,
)


def failures_in(blocks: Iterable[str]) -> list[str]:
    """Return the first distinct lines that report a failure. Each block ends at a line's end."""
    found: dict[str, None] = {}
    for block in blocks:
        for match in _FAILURE.finditer(without_colour(block)):
            found[shorten(match[0].strip(), LINE_LENGTH)] = None
            if len(found) == MOST_LINES:
                return [*found, "… and perhaps more."]
    return list(found)
