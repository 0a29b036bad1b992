"""The task actor: waits its turn, runs its work, and always records exactly one end."""

import logging
from collections.abc import Callable
from typing import Protocol

import trio
from msgspec.structs import replace

from gateway.actors.lane import Lane
from gateway.actors.run import TimedOut
from gateway.actors.runtime import Runtime
from gateway.domain import events as ev
from gateway.domain.states import Task
from gateway.domain.values import FinalStatus, TaskError, TaskFailure
from gateway.errors import is_disk_full
from gateway.runner.programs import ProgramError
from gateway.store import outputs
from gateway.store.journal import Journal, JournalFailed
from gateway.text import encodable

logger = logging.getLogger(__name__)


class Work(Protocol):
    """What a task does: an agent's turn, or a check."""

    def prepare(self) -> ev.TaskStarted:
        """Find out what to run, and run nothing. Blocks."""

    async def perform(self) -> None:
        """Run it. Raises TaskFailure if the task fails."""

    def conclude(self, ending: ev.TaskFinished) -> ev.TaskFinished:
        """Add the result, whichever way a started task ended. Blocks."""


class TaskActor:
    def __init__(self, runtime: Runtime, task: Task, work: Work, lane: Lane) -> None:
        self.task = task
        self._journal = runtime.journal
        self._work = work
        self._lane = lane
        self._turn = lane.join(task.queued.seq)
        self._started = False
        self._scope = trio.CancelScope()
        self._cancelled_by: str | None = None

    def cancel(self, call_id: str) -> None:
        self._cancelled_by = self._cancelled_by or call_id
        self._scope.cancel()

    async def run(self) -> None:
        """Being cancelled from outside means that the gateway is stopping."""
        ending = None
        try:
            ending = await self._attempt()
        finally:
            with trio.CancelScope(shield=True):
                await self._record(ending)

    def release(self) -> None:
        """Give up the place in the lane, once whatever follows this task has joined it."""
        self._lane.leave(self.task.queued.seq)

    async def _attempt(self) -> ev.TaskFinished:
        try:
            with self._scope:
                await self._turn.wait()
                starting = await trio.to_thread.run_sync(self._work.prepare)
                await trio.lowlevel.checkpoint()
                await self._journal.commit(starting)
                self._started = True
                self._lane.started(self.task.queued.seq)
                await self._work.perform()
                return self._ending("succeeded")
        except TimedOut:
            return self._ending("timed_out")
        except TaskFailure as failure:
            return self._ending("failed", failure.error)
        except ProgramError as error:
            return self._ending("failed", TaskError("spawn_failed", encodable(str(error))))
        except JournalFailed:
            raise
        except Exception as error:
            return self._bug(error)
        return ev.TaskFinished(self.task.task_id, "cancelled", call_id=self._cancelled_by)

    async def _record(self, ending: ev.TaskFinished | None) -> None:
        if self._started:
            await record_end(self._journal, ending or self._ending("interrupted"), self._conclude)
        elif ending:  # otherwise it stays queued, for the next start
            await self._journal.commit(ending)

    def _conclude(self, ending: ev.TaskFinished) -> ev.TaskFinished:
        try:
            return self._work.conclude(ending)
        except Exception as error:
            if is_disk_full(error):
                raise
            return replace(ending, status="failed", error=self._bug(error).error)

    def _ending(self, status: FinalStatus, error: TaskError | None = None) -> ev.TaskFinished:
        return ev.TaskFinished(self.task.task_id, status, error)

    def _bug(self, error: Exception) -> ev.TaskFinished:
        logger.error("Task %s failed inside the gateway", self.task.task_id, exc_info=error)
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        message = f"The gateway failed while running this task ({cause}). See its console."
        return self._ending("failed", TaskError("internal", message))


async def record_end(
    journal: Journal,
    ending: ev.TaskFinished,
    conclude: Callable[[ev.TaskFinished], ev.TaskFinished],
) -> None:
    """Seal a started task's output, and commit its end."""
    folder, task_id = journal.folder, ending.task_id
    await journal.commit(await journal.keep(lambda: conclude(outputs.sealed(folder, ending))))
    await journal.keep(lambda: outputs.discard_spools(folder, task_id))
