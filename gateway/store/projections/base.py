"""What the projections share."""

import sqlite3
from collections.abc import Iterator
from typing import ClassVar

from msgspec import Struct

from eventlog import Entry
from gateway.domain.events import Event
from gateway.domain.states import Task, Thread


class Update(Struct, frozen=True):
    """One event, with the task and the thread as it left them, if it changed them."""

    entry: Entry
    event: Event
    task: Task | None = None
    thread: Thread | None = None


class Projection:
    SCHEMA: ClassVar[str]

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def _newest(
        self, table: str, limit: int, before: int | None, equal: dict[str, str | None]
    ) -> Iterator[bytes]:
        """Yield a table's `state` column, newest first. A filter that is None is left out."""
        conditions: dict[str, object] = {f"{column} = ?": value for column, value in equal.items()}
        conditions["seq < ?"] = before
        given = {test: value for test, value in conditions.items() if value is not None}
        query = (
            f"SELECT state FROM {table} WHERE {' AND '.join(given) or 1} ORDER BY seq DESC LIMIT ?"
        )
        return (row[0] for row in self._db.execute(query, (*given.values(), limit)))
