"""Finding events. The index, where there is a usable one, only says where to look: every event
is read from the log and checked against its hash."""

import heapq
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Self

from msgspec import Struct

import eventlog
from eventlog import DamagedLog, Entry, Position
from gateway.domain import events as ev
from gateway.domain.tags import KINDS, tag, tags_of
from gateway.errors import Fatal, listed
from gateway.store.folder import StateFolder
from gateway.store.index import UNUSABLE, Index
from gateway.store.log import Progress, Recorded, event_of, ignore_progress, recorded

_BATCH = 500  # rows a query, so that a slow reader holds no transaction open
_RARE = 2000  # events with one tag, at most
_POLL_S = 0.2
_END = 1 << 62


class Filter(Struct, frozen=True):
    """An event must have one of the values of every kind that is given."""

    values: dict[str, tuple[str, ...]] = {}  # by kind of tag
    since: str | None = None
    until: int | str | None = None  # a seq or a time

    def tags(self) -> list[set[str]]:
        kinds = sorted(self.values, key=lambda kind: KINDS.index(kind) if kind in KINDS else 0)
        return [{tag(kind, v) for v in self.values[kind]} for kind in kinds if self.values[kind]]

    def covers(self, entry: Entry) -> bool:
        return entry.at >= (self.since or "") and not is_past(entry, self.until)


def is_past(entry: Entry, until: int | str | None) -> bool:
    return entry.seq > until if isinstance(until, int) else until is not None and entry.at > until


class Trail:
    def __init__(
        self, folder: StateFolder, progress: Progress = ignore_progress, index: Index | None = None
    ) -> None:
        """Uses the folder's own index unless given another, which it then owns."""
        self.folder = folder
        self.index = index or _usable_index(folder)
        self._progress = progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.index:
            self.index.close()

    def select(self, wanted: Filter, *, follow: bool = False) -> Iterator[Recorded]:
        """Oldest first, in flat memory. With `follow`, goes on to wait for new events."""
        done, reached = 0, None
        requests: dict[str, ev.TaskQueued] = {}  # of the unfinished tasks
        if self.index and (wanted.tags() or wanted.since):
            with suppress(*UNUSABLE):  # then the scan below takes over
                position, unfinished = self._snapshot(self.index)
                for found in self._indexed(self.index, wanted, 1, position.seq if position else 0):
                    done = found[0].seq
                    yield found
                reached, requests = position, unfinished
        tags = wanted.tags()
        while True:
            for entry, event in recorded(self.folder, reached, self._progress):
                if isinstance(wanted.until, int) and entry.seq > wanted.until:
                    return
                reached, request = entry.position, _track(requests, event)
                has = tags_of(event, request) if tags else set()
                if (
                    entry.seq > done
                    and wanted.covers(entry)
                    and all(has & any_of for any_of in tags)
                ):
                    yield entry, event
            if not follow:
                return
            time.sleep(_POLL_S)

    def latest(self, wanted: Filter, before: int | None = None) -> Iterator[Recorded]:
        """Newest first. Needs an index, and sees only what that has."""
        assert self.index
        return self._indexed(self.index, wanted, 1, (before or _END) - 1, newest_first=True)

    def resolve(self, prefix: str, kinds: tuple[str, ...] = ("task", "thread")) -> tuple[str, str]:
        """The kind and the whole id of the one task or thread that a prefix names."""
        starts = tuple(p for kind in kinds for p in (prefix, f"{kind}_{prefix}"))
        found = sorted(
            {(k, id_) for k, id_ in self._ids(starts) if k in kinds and id_.startswith(starts)}
        )
        if not (found and prefix):
            raise Fatal(
                f"No {' or '.join(kinds)} starts with {prefix!r}. See `log --type task_queued`."
            )
        exact = [each for each in found if each[1] == prefix]
        if len(exact or found) > 1:
            raise Fatal(f"{prefix!r} is ambiguous: {listed(id_ for _, id_ in found[:10])}.")
        return (exact or found)[0]

    def _ids(self, starts: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        reached = None
        if self.index:
            with suppress(*UNUSABLE):
                position = self.index.position()
                for kind, start in ((k, s) for k in ("task", "thread") for s in starts):
                    query = (
                        f"SELECT {kind}_id FROM {kind}s WHERE {kind}_id >= ? ORDER BY 1 LIMIT 10"
                    )
                    yield from ((kind, id_) for (id_,) in self.index.rows(query, start).fetchall())
                reached = position
        for _, event in recorded(self.folder, reached, self._progress):
            if isinstance(event, ev.TaskQueued):
                yield from (("task", event.task_id), ("thread", event.thread_id or ""))

    def _snapshot(self, index: Index) -> tuple[Position | None, dict[str, ev.TaskQueued]]:
        index.rows("BEGIN")
        try:
            return index.position(), {task.task_id: task.request for task in index.unfinished()}
        finally:
            index.rows("ROLLBACK")

    def _indexed(
        self, index: Index, wanted: Filter, first: int, last: int, *, newest_first: bool = False
    ) -> Iterator[Recorded]:
        if isinstance(wanted.until, int):
            last = min(last, wanted.until)
        leading, *others = wanted.tags() or [{""}]
        is_timed = wanted.since or isinstance(wanted.until, str)
        if is_timed and not all(one and _is_rare(index, one) for one in leading):
            # The clock may have jumped, so this only narrows the range; `covers` decides.
            latest = wanted.until if isinstance(wanted.until, str) else "A"
            query = "SELECT min(seq), max(seq) FROM events WHERE at BETWEEN ? AND ?"
            low, high = index.rows(query, wanted.since or "", latest).fetchone()
            first, last = max(first, low or _END), min(last, high or 0)
        streams = [_places(index, one, others, first, last, newest_first) for one in leading]
        for place, _ in groupby(heapq.merge(*streams, reverse=newest_first)):
            entry = eventlog.read_at(self.folder.events, Position(*place))
            if wanted.covers(entry):
                yield entry, event_of(self.folder, entry)


def _is_rare(index: Index, tag_: str) -> bool:
    """Then reading all its events is quicker than narrowing by time, which visits every event
    of the period."""
    query = "SELECT 1 FROM tags WHERE tag = ? LIMIT 1 OFFSET ?"
    return not index.rows(query, tag_, _RARE).fetchall()


def _places(
    index: Index, leading: str, others: list[set[str]], first: int, last: int, newest_first: bool
) -> Iterator[tuple[int, str, int, int]]:
    source, seq = "events e WHERE", "e.seq"
    if leading:
        source, seq = "tags t CROSS JOIN events e ON e.seq = t.seq WHERE tag = ? AND", "t.seq"
    exists = " AND EXISTS (SELECT 1 FROM tags WHERE tag IN ({}) AND seq = {})"
    also = "".join(exists.format(", ".join("?" * len(any_of)), seq) for any_of in others)
    query = (
        f"SELECT e.seq, hash, segment, offset FROM {source} {seq} BETWEEN ? AND ?{also} "
        f"ORDER BY {seq} {'DESC' if newest_first else ''} LIMIT {_BATCH}"
    )
    lead, rest = [leading] if leading else [], [one for any_of in others for one in any_of]
    while batch := index.rows(query, *lead, first, last, *rest).fetchall():
        yield from batch
        first, last = (first, batch[-1][0] - 1) if newest_first else (batch[-1][0] + 1, last)


def _track(requests: dict[str, ev.TaskQueued], event: ev.Event) -> ev.TaskQueued | None:
    """The request of the event's task, remembered only until that task finishes."""
    if isinstance(event, ev.TaskQueued):
        return requests.setdefault(event.task_id, event)
    if isinstance(event, ev.TaskFinished):
        return requests.pop(event.task_id, None)
    return requests.get(event.task_id) if isinstance(event, ev.TaskEvent) else None


def _usable_index(folder: StateFolder) -> Index | None:
    """None if it is absent, corrupt, another version's, or not about this log."""
    try:
        index = Index.look_at(folder.index)
    except UNUSABLE:
        return None
    with suppress(*UNUSABLE, DamagedLog):
        if position := index.position():
            eventlog.read_at(folder.events, position)
            return index
    index.close()
    return None
