"""`eventlog` alone, against a bare file and PyPI's `eventsourcing` on SQLite."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

import eventlog
from measure.calls import bare_sync
from measure.figures import Figure, interleaved

REPLAYED = 20_000
TEXT = "x" * 380  # which makes a line of about 600 bytes


class Noted(msgspec.Struct, tag="noted"):
    text: str


class Notebook(Aggregate):
    @event("Noted")
    def note(self, text: str) -> None:
        self.latest = text


def reference(path: Path) -> Any:
    application: Any = Application(
        env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}
    )
    with application.recorder.datastore.transaction(commit=False) as cursor:
        cursor.execute("PRAGMA synchronous")
        if cursor.fetchone()[0] != 2:
            raise RuntimeError("SQLite's default here is not synchronous=FULL")
    return application


def storage(folder: Path) -> Iterator[Figure]:
    theirs, notebook = reference(folder / "appends.sqlite"), Notebook()

    def their_append() -> None:
        notebook.note(TEXT)
        theirs.save(notebook)

    with eventlog.Writer(folder / "appends") as log, bare_sync(folder) as bare:
        ms = interleaved(
            3000, ours=lambda: log.append([Noted(TEXT)]), bare=bare, theirs=their_append
        )
    for base, name, target in (
        ("bare", "a bare write and fsync", 0.8),
        ("theirs", "`eventsourcing`", 1.5),
    ):
        yield Figure(
            "Durable appends", 1000 / ms["ours"], 1000 / ms[base], "/s", name, at_least=target
        )

    theirs, notebook = reference(folder / "replay.sqlite"), Notebook()
    for _ in range(REPLAYED):
        notebook.note(TEXT)
    theirs.save(notebook)
    with eventlog.Writer(folder / "replay") as log:
        log.append([Noted(TEXT)] * REPLAYED)
    decode = msgspec.json.Decoder(Noted).decode
    ms = interleaved(
        7,
        ours=lambda: deque((decode(entry.event) for entry in eventlog.read(folder / "replay")), 0),
        theirs=lambda: theirs.repository.get(notebook.id),
    )
    ours, base_rate = (1000 * REPLAYED / ms[name] for name in ("ours", "theirs"))
    yield Figure("Verified, decoded reads", ours, base_rate, "/s", "its replay", at_least=3)
