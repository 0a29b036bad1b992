"""Reading the log as the gateway's events."""

from collections.abc import Callable, Iterator

import msgspec

import eventlog
from eventlog import DamagedLog, Entry, Position
from gateway import NAME
from gateway.domain import events as ev
from gateway.errors import Fatal
from gateway.store.folder import StateFolder

Recorded = tuple[Entry, ev.Event]
Progress = Callable[[float], None]  # told how much of a long pass is done, from 0 to 1


def ignore_progress(fraction: float) -> None:
    pass


def recorded(
    folder: StateFolder, after: Position | None = None, progress: Progress = ignore_progress
) -> Iterator[Recorded]:
    """Yield the log's events after a position. This raises DamagedLog when it meets damage."""
    for entry in eventlog.read(folder.events, after):
        if entry.seq % 4096 == 0:
            progress(_fraction(folder, entry))
        yield entry, event_of(folder, entry)


def event_of(folder: StateFolder, entry: Entry) -> ev.Event:
    try:
        event = ev.decode(entry.event)
    except msgspec.DecodeError as error:
        raise damage_at(folder, entry, f"the event has the wrong shape ({error})") from None
    if isinstance(event, ev.LogCreated) and event.format > ev.FORMAT:
        raise Fatal(f"{folder.events} is in format {event.format}. Upgrade {NAME} to open it.")
    return event


def damage_at(folder: StateFolder, entry: Entry, reason: str) -> DamagedLog:
    path = eventlog.segment_path(folder.events, entry.segment)
    return DamagedLog(path, entry.seq - entry.segment + 1, entry.seq, reason)


def _fraction(folder: StateFolder, entry: Entry) -> float:
    sizes = {int(path.stem): path.stat().st_size for path in eventlog.segments(folder.events)}
    done = entry.offset + sum(size for first, size in sizes.items() if first < entry.segment)
    return done / sum(sizes.values())
