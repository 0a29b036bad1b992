"""Where things go in the overview's two charts. Lengths are percentages."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from eventlog import timestamp
from gateway.domain.states import Task

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_ROUND_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * _HOUR for n in (1, 2, 3, 6, 12)),
    *(n * _DAY for n in (1, 2, 7, 14, 30, 90, 365)),
)
_THINNEST = 0.5  # so that a short task can still be seen and clicked


class Axis(Struct, frozen=True):
    """Maps a span of time to the width of a chart."""

    start: float
    end: float

    @classmethod
    def between(cls, start: str, end: str) -> "Axis":
        return cls(min(_seconds(start), _seconds(end) - 10), _seconds(end))

    def x(self, at: str | None) -> float:
        """Return a time's position. None, for what has not happened yet, is at the end."""
        share = (_seconds(at) - self.start) / (self.end - self.start) if at else 1
        return round(100 * min(max(share, 0), 1), 2)

    def edges(self, most: int) -> list[str]:
        """Return round local times that enclose the axis, in about `most` steps or fewer."""
        step = self._step(most)
        zone = datetime.fromtimestamp(self.end, UTC).astimezone().utcoffset()
        first = self.start - (self.start + (zone.total_seconds() if zone else 0)) % step
        steps = range(int((self.end - first) // step) + 2)
        return [timestamp(datetime.fromtimestamp(round(first) + n * step, UTC)) for n in steps]

    def ticks(self, most: int = 8) -> list[tuple[float, str]]:
        """Return the position and the text of each label."""
        step = self._step(most)
        form = "%H:%M:%S" if step < _MINUTE else "%H:%M" if step < _DAY else "%b %d"
        if step < _DAY < self.end - self.start:
            form = f"%a {form}"
        return [
            (self.x(at), datetime.fromisoformat(at).astimezone().strftime(form))
            for at in self.edges(most)
            if 3 < self.x(at) < 97  # else the label would be cut
        ]

    def _step(self, most: int) -> int:
        least = (self.end - self.start) / most
        return next((step for step in _ROUND_STEPS if step >= least), int(least))


class Bar(Struct, frozen=True):
    task: Task
    x: float
    waiting: float
    running: float


def rows(tasks: Iterable[Task], most: int) -> list[list[Task]]:
    """Group tasks into a row for each thread and for each check of a project, newest first."""
    found: dict[object, list[Task]] = {}
    for task in tasks:
        key = task.request.thread_id or (task.request.project_id, task.request.check_id)
        if key in found or len(found) < most or not task.outcome:
            found.setdefault(key, []).append(task)
    return list(found.values())


def bar(task: Task, axis: Axis) -> Bar:
    """Place a task on the axis. One that never started still gets a thin mark."""
    end = axis.x(task.finished_at)
    start = min(axis.x(task.started_at or task.finished_at), 100 - _THINNEST)
    queued = min(axis.x(task.queued.at), start)
    return Bar(task, queued, round(start - queued, 2), round(max(end - start, _THINNEST), 2))


def _seconds(at: str) -> float:
    return datetime.fromisoformat(at).timestamp()
