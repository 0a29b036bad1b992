"""Watching a task's processes: their output, the steps in it, and their limits."""

import math
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from gateway.actors.runtime import Runtime
from gateway.agents.base import Adapter, Report
from gateway.domain import events as ev
from gateway.domain.values import TaskFailure
from gateway.errors import is_disk_full
from gateway.runner.child import Launch, running
from gateway.runner.environment import MARK_VARIABLE
from gateway.store import outputs
from gateway.text import decode, encodable, shorten, without_colour

MAX_OUTPUT_BYTES = 100 << 20
MAX_LINE_BYTES = 8 << 20
MAX_STEPS = 1000
STEP_LENGTH = 500
LINGER_S = 5  # how long a CLI may stay after its result
TAIL_BYTES = 64 << 10


class TimedOut(Exception):
    """A program ran past its time limit, and has been ended."""


class Run:
    """One for each task, however many programs the task runs."""

    def __init__(self, runtime: Runtime, request: ev.TaskQueued) -> None:
        """Blocks."""
        self.masker = masker = runtime.output_masker(request)
        self.printed_bytes = 0
        self.exit_code: int | None = None
        self._journal = runtime.journal
        self._request = request
        self._stdout = outputs.Capture(runtime.folder, request.task_id, "stdout", masker)
        self._stderr = outputs.Capture(runtime.folder, request.task_id, "stderr", masker)
        self._stderr_tail = self._tail = b""
        self._steps = 0
        self._taking = trio.CapacityLimiter(1)  # the two streams share the fields above
        self._lines = _Lines()
        self._adapter: Adapter | None = None
        self._session_id: str | None = None
        self._ending = trio.CancelScope()
        self._failure: Exception | None = None

    async def execute(
        self,
        launch: Launch,
        timeout_s: float,
        adapter: Adapter | None = None,
        *,
        is_preparation: bool = False,
    ) -> None:
        """Run a program to its end. Raises ProgramError, TaskFailure or TimedOut.

        All that a preparation prints goes to stderr, so that stdout is the agent's alone.
        """
        await trio.lowlevel.checkpoint()
        task_id = self._request.task_id
        self.exit_code, self._stderr_tail = None, b""
        self._adapter = adapter if adapter and adapter.prints_json else None
        self._session_id = adapter.session_id if adapter else None
        self._ending = trio.CancelScope()
        try:
            on_stdout = self._on_stderr if is_preparation else self._on_stdout
            async with running(launch, task_id, on_stdout, self._on_stderr) as child:
                await self._journal.commit(ev.ProcessSpawned(task_id, child.pid, child.created))
                with self._ending:
                    self.exit_code = await _within(timeout_s, child.wait)
        finally:
            with trio.CancelScope(shield=True):
                await self._on_stdout(b"")
        if self._failure:
            raise self._failure

    def describe(self, launch: Launch) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The argv and the names of the variables, as the log shows them."""
        argv = tuple(self.masker.mask(encodable(argument)) for argument in launch.argv)
        return argv, tuple(sorted({*launch.env, MARK_VARIABLE}))

    def stderr(self) -> str:
        """The end of the last program's stderr, masked. Blocks."""
        return self._readable(self._stderr_tail)

    def output(self) -> str:
        """The end of both streams, in the order they arrived, masked. Blocks."""
        return self._readable(self._tail)

    def _readable(self, tail: bytes) -> str:
        # Masked again, since a colour code or another encoding may have hidden a secret.
        return self.masker.mask(without_colour(decode(tail))).replace("\r\n", "\n")

    async def _on_stdout(self, chunk: bytes) -> None:
        """An empty chunk ends both streams."""
        with self._contained():
            events = await trio.to_thread.run_sync(self._take_stdout, chunk, limiter=self._taking)
            if events:
                await self._journal.commit(*events)
            if self._adapter and self._adapter.lost:
                self._ending.cancel()
            elif not (self._adapter and self._adapter.done):
                self._ending.deadline = math.inf
            elif self._ending.deadline == math.inf:
                self._ending.deadline = trio.current_time() + LINGER_S

    async def _on_stderr(self, chunk: bytes) -> None:
        with self._contained():
            await trio.to_thread.run_sync(self._take_stderr, chunk, limiter=self._taking)

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = self._journal.fail(error) if is_disk_full(error) else error
            self._failure = self._failure or cause
            self._ending.cancel()

    def _take_stderr(self, chunk: bytes) -> None:
        masked = self._capture(self._stderr, chunk)
        self._stderr_tail = outputs.last_lines(self._stderr_tail + masked, TAIL_BYTES)

    def _take_stdout(self, chunk: bytes) -> list[ev.Event]:
        self._capture(self._stdout, chunk)
        if not chunk:
            self._take_stderr(b"")
        adapter = self._adapter
        if adapter is None:
            return []
        reports = []
        for line in self._lines.feed(chunk):
            if line is None:
                adapter.missed_line = not adapter.done
            reports += [_LONG_LINE] if line is None else adapter.read(line)
        events: list[ev.Event] = []
        if adapter.session_id != self._session_id:
            self._session_id = adapter.session_id
            events.append(ev.SessionBound(self._request.task_id, adapter.session_id))
        for report in reports:
            self._steps += 1
            if self._steps <= MAX_STEPS:
                events.append(self._step(report if self._steps < MAX_STEPS else _MANY_STEPS))
        return events

    def _capture(self, stream: outputs.Capture, chunk: bytes) -> bytes:
        self.printed_bytes += len(chunk)
        if chunk and self.printed_bytes > MAX_OUTPUT_BYTES:
            message = f"It printed more than {MAX_OUTPUT_BYTES >> 20} MB and was stopped."
            raise TaskFailure("output_limit", message)
        masked = stream.write(chunk)
        self._tail = outputs.last_lines(self._tail + masked, TAIL_BYTES)
        return masked

    def _step(self, report: Report) -> ev.StepRecorded:
        def clean(text: str) -> str:
            return shorten(self.masker.mask(encodable(text)), STEP_LENGTH)

        paths = tuple(clean(_relative(path, self._request.cwd)) for path in report.paths[:50])
        return ev.StepRecorded(self._request.task_id, report.kind, clean(report.text), paths)


_LONG_LINE = Report("warning", f"A line of over {MAX_LINE_BYTES >> 20} MB is only in stdout.")
_MANY_STEPS = Report("warning", f"Steps after the first {MAX_STEPS} are only in stdout.")


class _Lines:
    """Splits bytes at line feeds alone, in bounded memory. None stands for a line too long."""

    def __init__(self) -> None:
        self._line: bytearray | None = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes | None]:
        *ended, rest = (chunk or b"\n").split(b"\n")
        # Endless short garbage is cheap to print, so it must be cheap to pass over.
        for piece in [*ended[:1], *(line for line in ended[1:] if b'"type"' in line)]:
            self._extend(piece)
            yield None if self._line is None else bytes(self._line)
            self._line = bytearray()
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        if self._line is not None and len(self._line) + len(piece) <= MAX_LINE_BYTES:
            self._line += piece
        else:
            self._line = None


async def _within(seconds: float, wait: Callable[[], Awaitable[int]]) -> int:
    # Counted a second at a time: on Windows the clock runs on while the machine sleeps.
    while seconds > 0:
        with trio.move_on_after(min(seconds, 1)):
            return await wait()
        seconds -= 1
    raise TimedOut


def _relative(path: str, cwd: str) -> str:
    with suppress(ValueError):
        return Path(os.path.normpath(Path(cwd, path))).relative_to(cwd).as_posix()
    return path
