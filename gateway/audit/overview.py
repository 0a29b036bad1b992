"""The figures of a stretch of time, from the index alone."""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
from msgspec import Struct

from gateway.audit.usage import Total
from gateway.domain.states import Task
from gateway.domain.tags import tag
from gateway.store.index import Index

REFUSALS = {"outcome": "denied", "type": "requests_refused"}  # an event with either tag is one

_decode_task = msgspec.json.Decoder(Task).decode


class Work(Struct):
    """About the tasks that were queued or running at some time in the stretch."""

    newest: list[Task] = []  # newest first
    statuses: dict[str, int] = {}
    usage: dict[str, Total] = {}  # by agent


class Activity(Struct, frozen=True):
    start: str
    end: str
    events: int
    refusals: int


def extent(index: Index) -> tuple[str, str] | None:
    """The earliest and the latest time in the log."""
    query = "SELECT (SELECT min(at) FROM events), (SELECT max(at) FROM events)"
    first, last = index.rows(query).fetchone()
    return (first, last) if first else None


def work_since(index: Index, since: str, most: int) -> Work:
    """Keeps the `most` newest tasks and every unfinished one, and only counts the others."""
    query = (
        "SELECT state FROM tasks WHERE status IN ('queued', 'running') "
        "OR json_extract(CAST(state AS TEXT), '$.finished_at') >= ? ORDER BY seq DESC"
    )
    work = Work()
    for (state,) in index.rows(query, since):
        task = _decode_task(state)
        work.statuses[task.status] = work.statuses.get(task.status, 0) + 1
        if len(work.newest) < most or not task.outcome:
            work.newest.append(task)
        if task.outcome and (agent := task.request.agent):
            work.usage.setdefault(agent, Total(agent)).add(task.outcome.usage)
    return work


def activity(index: Index, edges: Sequence[str]) -> list[Activity]:
    """How much happened between each time and the next."""
    in_time = "SELECT count(*), min(seq), max(seq) FROM events WHERE at >= ? AND at < ?"
    refused = "SELECT count(*) FROM tags WHERE tag IN (?, ?) AND seq BETWEEN ? AND ?"
    tags = [tag(kind, value) for kind, value in REFUSALS.items()]
    found = []
    for start, end in pairwise(edges):
        events, first, last = index.rows(in_time, start, end).fetchone()
        (refusals,) = index.rows(refused, *tags, first, last).fetchone()
        # Across a jump of the clock, the range of seqs takes in events of other times.
        found.append(Activity(start, end, events, min(refusals, events)))
    return found
