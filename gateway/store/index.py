"""The projections, in SQLite. Disposable: every row comes from the log, through `evolve`.

Its newest `events` row is its position in the log, so start-up applies only the tail.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from eventlog import Entry, Position
from gateway.domain import events as ev
from gateway.domain.evolve import evolve, state_before
from gateway.domain.states import Stamp, State, Task, Thread
from gateway.domain.tags import tags_of
from gateway.domain.values import Step, TaskKind

# Raise this whenever the tables, the states or `evolve` change: the index is then rebuilt.
VERSION = 6

_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, hash TEXT, segment INT, offset INT, at TEXT, crc INT
);
CREATE INDEX events_by_time ON events (at);
CREATE TABLE tags (tag TEXT, seq INT, PRIMARY KEY (tag, seq)) WITHOUT ROWID;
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
CREATE TABLE replies (
    seq INT, number INT, agent TEXT, conversation TEXT, id TEXT,
    PRIMARY KEY (agent, conversation, seq, number)
) WITHOUT ROWID;
CREATE TABLE sent (
    seq INTEGER PRIMARY KEY, agent TEXT, conversation TEXT, fingerprint TEXT, at TEXT,
    call_id TEXT, id TEXT
);
CREATE INDEX sent_by_content ON sent (fingerprint);
PRAGMA user_version = {VERSION};
COMMIT;
"""

TABLES = ("events", "tags", "tasks", "threads", "steps", "replies", "sent")

_encode = msgspec.json.Encoder().encode
_decode_task = msgspec.json.Decoder(Task).decode
_decode_thread = msgspec.json.Decoder(Thread).decode


class StaleIndex(Exception):
    """Another version wrote this index."""


# What a bad index raises.
UNUSABLE = (StaleIndex, sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError)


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

    @classmethod
    def look_at(cls, path: Path) -> "Index":
        """Open it without creating or changing any file, which plain read-only mode would."""
        is_live = all(path.with_name(path.name + suffix).exists() for suffix in ("-wal", "-shm"))
        options = "mode=ro&readonly_shm=1" if is_live else "mode=ro&immutable=1"
        database = sqlite3.connect(f"{path.as_uri()}?{options}", uri=True, check_same_thread=False)
        try:
            if database.execute("PRAGMA user_version").fetchone()[0] != VERSION:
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
        states, places, tags = [], [], []
        with self._db:
            for entry, event in batch:
                state = self._apply(entry, event)
                states.append(state)
                place = (entry.seq, entry.hash[:16], entry.segment, entry.offset)
                places.append((*place, entry.at, crc32(_encode(place))))
                request = state.task.request if state.task else None
                tags += [(tag, entry.seq) for tag in tags_of(event, request)]
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", places)
            self._db.executemany("INSERT INTO tags VALUES (?, ?)", sorted(tags))
        return states

    def project_all(self, events: Iterator[tuple[Entry, ev.Event]]) -> None:
        """Apply any number of events, in flat memory."""
        while self.project(islice(events, 20_000)):
            pass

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
        if isinstance(event, ev.RepliesHandedOver):
            rows = [
                (entry.seq, n, event.agent, event.conversation, id_)
                for n, id_ in enumerate(event.ids)
            ]
            self._db.executemany("INSERT INTO replies VALUES (?, ?, ?, ?, ?)", rows)
        if isinstance(event, ev.MailSent):
            row = (entry.seq, event.agent, event.conversation, event.fingerprint, entry.at)
            self._db.execute(
                "INSERT INTO sent VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, event.call_id, event.id)
            )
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
        query = "SELECT seq, hash, segment, offset, crc FROM events ORDER BY seq DESC LIMIT 1"
        row = self._db.execute(query).fetchone()
        # This is taken as evidence against the log, so a flipped bit here must not pass for a cut.
        if row and row[4] != crc32(_encode(row[:4])):
            raise sqlite3.DatabaseError("its position does not match its checksum")
        return Position(*row[:4]) if row else None

    def rows(self, query: str, *parameters: object) -> sqlite3.Cursor:
        """For the audit's own queries."""
        return self._db.execute(query, parameters)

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

    def handed_over(self, agent: str, conversation: str, limit: int = -1) -> list[str]:
        """The ids of replies, newest first."""
        query = (
            "SELECT id FROM replies WHERE agent = ? AND conversation = ? "
            "ORDER BY seq DESC, number DESC LIMIT ?"
        )
        return [id_ for (id_,) in self.rows(query, agent, conversation, limit)]

    def sent_since(self, agent: str, conversation: str, fingerprint: str, at: str) -> str | None:
        """The id of an equal message."""
        query = (
            "SELECT id FROM sent WHERE (agent, conversation, fingerprint) = (?, ?, ?) AND at >= ?"
        )
        row = self.rows(query, agent, conversation, fingerprint, at).fetchone()
        return row[0] if row else None

    def latest_sent(self, agent: str) -> tuple[str, str, str] | None:
        """Its conversation, call and id."""
        query = (
            "SELECT conversation, call_id, id FROM sent WHERE agent = ? ORDER BY seq DESC LIMIT 1"
        )
        row: tuple[str, str, str] | None = self.rows(query, agent).fetchone()
        return row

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


def indexed_position(path: Path) -> Position | None:
    """How far the log once went, by the index's account. Changes nothing."""
    with suppress(*UNUSABLE), closing(Index.look_at(path)) as index:
        return index.position()
    return None
