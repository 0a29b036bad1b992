"""The log and its index, opened for writing. Everything here blocks; the journal wraps it."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self, TypeVar

import msgspec

import eventlog
from eventlog import Position
from gateway import NAME
from gateway.domain import events as ev
from gateway.domain.states import State
from gateway.errors import Fatal
from gateway.store.folder import StateFolder
from gateway.store.index import UNUSABLE, Index
from gateway.store.log import Progress, ignore_progress, recorded

T = TypeVar("T")


class Committed(msgspec.Struct, frozen=True):
    receipt: str
    state: State


class Store:
    """Raises LogLocked, or DamagedLog for any damage but a torn tail, which it mends."""

    def __init__(
        self,
        folder: StateFolder,
        progress: Progress = ignore_progress,
        segment_bytes: int = eventlog.SEGMENT_BYTES,
    ) -> None:
        self.folder = folder
        self._progress = progress
        self._index_lock = threading.Lock()
        self._index: Index | None = None
        folder.create()
        if folder.repaired.exists() and not folder.events.exists():
            raise Fatal(f"A repair was interrupted. Run `{NAME} repair` again to finish it.")
        with ExitStack() as stack:
            self._writer = stack.enter_context(eventlog.Writer(folder.events, segment_bytes))
            stack.callback(self._close_index)
            next(recorded(folder), None)  # the first event states the format
            # Before mending: an index that is ahead shows that the tail was cut, not torn.
            self.read(lambda index: catch_up(index, folder, progress))
            torn = self._writer.mend(folder.damaged)
            opening: list[ev.Event] = [] if self.head else [ev.LogCreated(ev.FORMAT)]
            if torn:
                opening.append(ev.TailMended(tuple(f"damaged/{path.name}" for path in torn)))
            self.commit(opening)
            self._resources = stack.pop_all()

    @property
    def head(self) -> Position | None:
        return self._writer.head

    def commit(
        self, events: Sequence[ev.Event], encoded: Sequence[msgspec.Raw] | None = None
    ) -> list[Committed]:
        """Append, sync, project. For one thread at a time."""
        entries = self._writer.append(encoded or events)

        def project(index: Index) -> list[State]:
            reached = index.position()
            if entries and entries[0].seq != (reached.seq if reached else 0) + 1:
                catch_up(index, self.folder)  # a rebuild got there first, or stopped short
                return [index.state_of(event) for event in events]
            return index.project(zip(entries, events, strict=True))

        states = self.read(project)
        return [Committed(e.receipt, state) for e, state in zip(entries, states, strict=True)]

    def read(self, query: Callable[[Index], T]) -> T:
        """Run a query, from any thread. An index that proves corrupt is rebuilt first."""
        with self._index_lock:
            try:
                self._index = self._index or Index.open(self.folder.index)
                return query(self._index)
            except UNUSABLE as error:
                if _is_disk_trouble(error):
                    raise
            self._close_index()
            Index.delete(self.folder.index)
            self._index = Index.open(self.folder.index)
            catch_up(self._index, self.folder, self._progress)
            return query(self._index)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_index(self) -> None:
        if self._index:
            self._index.close()
            self._index = None


def catch_up(index: Index, folder: StateFolder, progress: Progress = ignore_progress) -> None:
    """Apply the events that the index hasn't seen."""
    index.project_all(recorded(folder, index.position(), progress))


def _is_disk_trouble(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)
