"""The figures of a stretch of time, from the index alone."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from gateway.audit.usage import Total
from gateway.domain.states import Task
from gateway.domain.tags import tag
from gateway.store.index import Index

REFUSALS = {"outcome": "denied", "type": "requests_refused"}  # an event with either tag is one


class TaskTotals(Struct):
    """This sums up the tasks that were queued or running at some time in the stretch."""

    newest: list[Task] = []  # newest first
    statuses: dict[str, int] = {}
    usage: dict[str, Total] = {}  # by agent


class Interval(Struct, frozen=True):
    start: str
    end: str
    events: int
    refusals: int


def extent(index: Index) -> tuple[str, str] | None:
    """Return the earliest and the latest time in the log."""
    return index.positions.extent()


def work_since(index: Index, since: str, most: int) -> TaskTotals:
    """Keep the `most` newest tasks and every unfinished one, and only count the others."""
    work = TaskTotals()
    for task in index.tasks.active_since(since):
        work.statuses[task.status] = work.statuses.get(task.status, 0) + 1
        if len(work.newest) < most or not task.outcome:
            work.newest.append(task)
        if task.outcome and (agent := task.request.agent):
            work.usage.setdefault(agent, Total(agent)).add(task.outcome.usage)
    return work


def activity(index: Index, edges: Sequence[str]) -> list[Interval]:
    """Count what happened between each time and the next."""
    tags = [tag(kind, value) for kind, value in REFUSALS.items()]
    found = []
    for start, end in pairwise(edges):
        events, first, last = index.positions.between(start, end)
        refusals = index.tags.count(tags, first, last)
        # Across a jump of the clock, the range of seqs takes in events of other times.
        found.append(Interval(start, end, events, min(refusals, events)))
    return found
