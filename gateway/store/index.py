"""The projections, in SQLite. Disposable: every row comes from the log, through `evolve`.

Its position in the log is committed together with the rows, so start-up applies only the tail.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from eventlog import Entry, Position
from gateway.domain import events as ev
from gateway.domain.evolve import evolve, state_before
from gateway.domain.states import Stamp, State, Task, Thread
from gateway.domain.values import Step, TaskKind

# Raise this whenever the tables, the states or `evolve` change: the index is then rebuilt.
VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE position (only INTEGER PRIMARY KEY, seq INT, hash TEXT, segment INT, offset INT);
CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY, task_id TEXT UNIQUE, thread_id TEXT, project_id TEXT,
    conversation TEXT, repeat_key TEXT, fingerprint TEXT, status TEXT, state BLOB
);
CREATE INDEX tasks_by_thread ON tasks (thread_id);
CREATE INDEX tasks_by_project ON tasks (project_id);
CREATE INDEX tasks_by_conversation ON tasks (conversation);
CREATE INDEX tasks_by_status ON tasks (status);
CREATE INDEX tasks_by_key ON tasks (repeat_key) WHERE repeat_key IS NOT NULL;
CREATE TABLE threads (
    seq INTEGER PRIMARY KEY, thread_id TEXT UNIQUE, project_id TEXT, status TEXT, state BLOB
);
CREATE INDEX threads_by_project ON threads (project_id);
CREATE INDEX threads_by_status ON threads (status);
CREATE TABLE steps (
    task_seq INT, seq INT, at TEXT, kind TEXT, text TEXT, PRIMARY KEY (task_seq, seq)
) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""

_encode = msgspec.json.Encoder().encode
_decode_task = msgspec.json.Decoder(Task).decode
_decode_thread = msgspec.json.Decoder(Thread).decode


class StaleIndex(Exception):
    """Another version wrote this index."""


class Index:
    """For one thread at a time."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    @classmethod
    def open(cls, path: Path) -> "Index":
        database = sqlite3.connect(path, check_same_thread=False)
        try:
            database.execute("PRAGMA journal_mode = WAL")
            # A power cut may lose the newest commits, which the log then supplies again.
            database.execute("PRAGMA synchronous = NORMAL")
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                database.executescript(_SCHEMA)
            elif version != VERSION:
                raise StaleIndex
        except BaseException:
            database.close()
            raise
        return cls(database)

    @staticmethod
    def delete(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        self._db.close()

    # Writing

    def project(self, batch: Iterable[tuple[Entry, ev.Event]]) -> list[State]:
        """Apply events in one transaction. Returns the state after each."""
        states = []
        with self._db:
            for entry, event in batch:
                states.append(self._apply(entry, event))
            if states:
                self._db.execute(
                    "REPLACE INTO position VALUES (1, ?, ?, ?, ?)",
                    (entry.seq, entry.hash, entry.segment, entry.offset),
                )
        return states

    def _apply(self, entry: Entry, event: ev.Event) -> State:
        before = self.state_of(event)
        after = evolve(before, event, Stamp(entry.seq, entry.at, entry.hash))
        if after.task and after.task is not before.task:
            self._save_task(after.task)
            if isinstance(event, ev.StepRecorded):
                step = (after.task.queued.seq, entry.seq, entry.at, event.kind, event.text)
                self._db.execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?)", step)
        if after.thread and after.thread is not before.thread:
            self._save_thread(after.thread)
        return after

    def _save_task(self, task: Task) -> None:
        request = task.request
        self._db.execute(
            "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (seq) "
            "DO UPDATE SET status = excluded.status, state = excluded.state",
            (
                *(task.queued.seq, task.task_id, request.thread_id, request.project_id),
                *(request.conversation or "", request.repeat_key, request.fingerprint),
                *(task.status, _encode(task)),
            ),
        )

    def _save_thread(self, thread: Thread) -> None:
        self._db.execute(
            "INSERT INTO threads VALUES (?, ?, ?, ?, ?) ON CONFLICT (seq) "
            "DO UPDATE SET status = excluded.status, state = excluded.state",
            (
                thread.opened.seq,
                thread.thread_id,
                thread.project_id,
                thread.status,
                _encode(thread),
            ),
        )

    # Reading

    def position(self) -> Position | None:
        row = self._db.execute("SELECT seq, hash, segment, offset FROM position").fetchone()
        return Position(*row) if row else None

    def state_of(self, event: ev.Event) -> State:
        return state_before(event, self.task, self.thread)

    def task(self, task_id: str) -> Task | None:
        row = self._db.execute("SELECT state FROM tasks WHERE task_id = ?", (task_id,)).fetchone()
        return _decode_task(row[0]) if row else None

    def thread(self, thread_id: str) -> Thread | None:
        query = "SELECT state FROM threads WHERE thread_id = ?"
        row = self._db.execute(query, (thread_id,)).fetchone()
        return _decode_thread(row[0]) if row else None

    def tasks(self, limit: int = -1, before: int | None = None, **equal: str | None) -> list[Task]:
        """Newest first. `equal` filters by column, where it gives a value."""
        return list(map(_decode_task, self._newest("tasks", limit, before, equal)))

    def threads(
        self, limit: int = -1, before: int | None = None, **equal: str | None
    ) -> list[Thread]:
        return list(map(_decode_thread, self._newest("threads", limit, before, equal)))

    def unfinished(self, fingerprint: str | None = None) -> list[Task]:
        """Oldest first."""
        found = [
            task
            for status in ("running", "queued")
            for task in self.tasks(status=status, fingerprint=fingerprint)
        ]
        return sorted(found, key=lambda task: task.queued.seq)

    def count_queued(self, kind: TaskKind) -> int:
        query = "SELECT count(*) FROM tasks WHERE status = 'queued' AND (thread_id IS NULL) = ?"
        return int(self._db.execute(query, (kind == "check",)).fetchone()[0])

    def steps(self, task: Task, skip: int, limit: int) -> list[Step]:
        query = "SELECT at, kind, text FROM steps WHERE task_seq = ? ORDER BY seq LIMIT ? OFFSET ?"
        return [Step(*row) for row in self._db.execute(query, (task.queued.seq, limit, skip))]

    def _newest(
        self, table: str, limit: int, before: int | None, equal: dict[str, str | None]
    ) -> Iterator[bytes]:
        conditions: dict[str, Any] = {f"{column} = ?": value for column, value in equal.items()}
        conditions["seq < ?"] = before
        given = {test: value for test, value in conditions.items() if value is not None}
        query = (
            f"SELECT state FROM {table} WHERE {' AND '.join(given) or 1} ORDER BY seq DESC LIMIT ?"
        )
        return (row[0] for row in self._db.execute(query, (*given.values(), limit)))
