"""Getting a damaged log running again, without destroying a byte of it.

The new chain is built whole beside the old one. Only then do two renames swap them, and a repair
that dies between the two is finished by the next.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

import eventlog
from eventlog import Position
from gateway.domain import events as ev
from gateway.domain.evolve import evolve
from gateway.domain.states import Stamp, State, Task
from gateway.store import outputs
from gateway.store.folder import StateFolder
from gateway.store.store import Store


class Salvage(msgspec.Struct):
    """What can be read of a damaged log."""

    positions: list[Position]  # in order, each once
    unreadable: int
    unfinished: list[Task]


def salvage(folder: StateFolder) -> Salvage:
    found: dict[int, Position] = {}
    for entry in eventlog.salvage(folder.events):
        with suppress(msgspec.DecodeError):
            ev.decode(entry.event)
            found.setdefault(entry.seq, entry.position)
    positions = [found[seq] for seq in sorted(found)]
    unfinished: dict[str, Task] = {}
    for entry, event in _reread(folder, positions):
        if isinstance(event, ev.TaskEvent):
            before = State(unfinished.pop(event.task_id, None))
            task = evolve(before, event, Stamp(entry.seq, entry.at, entry.hash)).task
            if task and not task.outcome:
                unfinished[task.task_id] = task
    return Salvage(positions, max(found, default=0) - len(found), list(unfinished.values()))


def start_new_chain(
    folder: StateFolder, saved: Salvage, reason: str, bad_blobs: list[Path]
) -> Path:
    """Call this under the log's lock. Returns where the old files now are.

    No unfinished task is queued again: the event that says it had started may be among the lost.
    """
    kept = _new_shelter(folder, bad_blobs)
    shutil.rmtree(folder.repaired, ignore_errors=True)  # of a repair that died before its swap
    carried = (
        e for e, event in _reread(folder, saved.positions) if not isinstance(event, ev.LogCreated)
    )
    count = sum(position.seq > 1 for position in saved.positions)
    with eventlog.Writer(folder.repaired) as log:
        repaired = ev.LogRepaired(reason, f"damaged/{kept.name}", count, saved.unreadable)
        log.append([ev.LogCreated(ev.FORMAT), repaired])
        while batch := list(islice(carried, 5000)):
            log.append([entry.event for entry in batch], [entry.at for entry in batch])
        log.append(
            [
                outputs.sealed(folder, ev.TaskFinished(t.task_id, "interrupted"))
                for t in saved.unfinished
            ]
        )
    _move([folder.events, folder.spools], kept)
    finish_swap(folder, kept)
    return kept


def finish_swap(folder: StateFolder, kept: Path | None = None) -> None:
    _move(sorted(folder.root.glob(f"{folder.index.name}*")), kept or _new_shelter(folder, []))
    os.replace(folder.repaired, folder.events)
    eventlog.sync_folder(folder.root)


def set_blobs_aside(store: Store, bad_blobs: list[Path]) -> Path:
    """When only blobs are damaged, the chain and its receipts stay valid."""
    kept = _new_shelter(store.folder, [])
    reason = f"{len(bad_blobs)} blobs did not match their names"
    store.commit([ev.LogRepaired(reason, f"damaged/{kept.name}")])
    _move(bad_blobs, kept / "blobs")
    return kept


def _reread(
    folder: StateFolder, positions: list[Position]
) -> Iterator[tuple[eventlog.Entry, ev.Event]]:
    for entry in eventlog.salvage(folder.events, positions):
        yield entry, ev.decode(entry.event)


def _new_shelter(folder: StateFolder, bad_blobs: list[Path]) -> Path:
    kept = folder.damaged / eventlog.timestamp().replace(":", "")
    eventlog.make_folder(kept)
    _move(bad_blobs, kept / "blobs")
    return kept


def _move(paths: list[Path], into: Path) -> None:
    for path in filter(Path.exists, paths):
        eventlog.make_folder(into)
        os.replace(path, into / path.name)
        eventlog.sync_folder(into)
