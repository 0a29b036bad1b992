"""Keeping a result within its limit, and the cursors that lead to the rest."""

import base64
from collections.abc import Iterable
from typing import Annotated, TypeVar

from msgspec import Meta

from gateway.errors import Refusal
from gateway.text import json_length

T = TypeVar("T")

RESULT_LIMIT = 60_000  # characters of JSON
PAGE_BUDGET = 54_000  # for a result's long part, leaving room for its other fields

Cursor = Annotated[
    str | None,
    Meta(description="The `next_cursor` of the previous page. Keep the other arguments the same."),
]


def to_cursor(kind: str, place: int) -> str:
    return base64.urlsafe_b64encode(f"{kind}:{place}".encode()).decode().rstrip("=")


def from_cursor(kind: str, cursor: str | None) -> int:
    """Return the place that a cursor names, or 0 if there is no cursor."""
    if not cursor:
        return 0
    try:
        found, _, place = base64.urlsafe_b64decode(cursor + "==").decode().rpartition(":")
        if found == kind and 0 <= int(place) < 1 << 62:
            return int(place)
    except ValueError:
        pass
    message = "This cursor is not from this listing. Leave it out to start from the beginning."
    raise Refusal("invalid_argument", message)


def page(items: Iterable[T], limit: int, budget: int = PAGE_BUDGET) -> tuple[list[T], bool]:
    """Return the items that fit in one result, and whether more follow. No more are taken."""
    taken: list[T] = []
    for item in items:
        budget -= json_length(item) + 1
        if len(taken) == limit or (taken and budget < 0):
            return taken, True
        taken.append(item)
    return taken, False
