"""The supervisor: owns the thread actors and the checks, and the rules that span threads."""

import math
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import trio

from gateway.actors import isolation, recovery
from gateway.actors.check import Check
from gateway.actors.lane import Lane
from gateway.actors.runtime import Runtime
from gateway.actors.task import TaskActor
from gateway.actors.thread import ThreadActor
from gateway.domain import decide
from gateway.domain.commands import Advance, CancelTask, CloseThread, Command, QueueTask
from gateway.domain.events import TaskQueued
from gateway.domain.states import Task, Thread
from gateway.errors import Refusal, listed
from gateway.store.index import Index

HEARTBEAT_S = 5  # the longest that a waiting caller goes without news


class Supervisor:
    """Work runs in the supervisor's nursery, since a client that disconnects cancels its call."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal
        self._limits = runtime.settings.limits
        self._agent_lane = Lane(self._limits.running_tasks)
        self._check_lane = Lane(self._limits.running_checks)
        self._checks: dict[str, TaskActor] = {}
        self._threads: dict[str, ThreadActor] = {}
        self._admission = trio.StrictFIFOLock()
        self._stopped = trio.Event()

    async def run(
        self, stop: trio.Event, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Recover, then serve until stopped. If `stop` is set by then, start nothing."""
        try:
            async with trio.open_nursery() as self._nursery:
                for task in await recovery.recover(self._runtime):
                    if stop.is_set():
                        break
                    if task.request.thread_id:
                        await self.ask(task.request.thread_id, Advance())
                    else:
                        self._start_check(task)
                task_status.started()
                await trio.sleep_forever()
        finally:
            self._stopped.set()

    async def stop(self) -> None:
        """Interrupt the running tasks. The queued ones stay queued."""
        self._nursery.cancel_scope.cancel()
        await self._stopped.wait()

    async def submit(self, request: TaskQueued) -> tuple[Task, bool]:
        """The task for a request, and whether it was there already.

        One request at a time, each committed before the next is looked at, so that no repeat
        and no count is missed.
        """

        def admit(index: Index) -> Task | None:
            keyed = index.tasks(1, repeat_key=request.repeat_key) if request.repeat_key else []
            alike = index.unfinished(request.fingerprint)
            first = decide.repeat_of(request, next(iter(keyed), None), alike, datetime.now(UTC))
            if first is None:
                decide.check_room(index.count_queued(request.kind), self._limits.queued_tasks)
            return first

        async with self._admission:
            if first := await self._journal.read(admit):
                return first, True
            with trio.CancelScope(shield=True):
                if request.thread_id:
                    await self.ask(request.thread_id, QueueTask(request))
                else:
                    await self._journal.commit(request)
                    self._start_check(await self.task(request.task_id))
        return await self.task(request.task_id), False

    async def cancel(self, task_id: str, call_id: str) -> Task:
        """Returns once the task's processes are gone."""
        task = await self.task(task_id)
        if task_id in self._checks:
            self._checks[task_id].cancel(call_id)
        elif task.outcome is None and task.request.thread_id:
            await self.ask(task.request.thread_id, CancelTask(task_id, call_id))
        return await self.wait(task_id)

    async def close(self, thread: Thread, command: CloseThread) -> None:
        # Checked here too, so that a close which is going to be refused cancels nothing.
        await isolation.check_can_close(self._runtime, thread, command)
        if thread.isolation == "copy":
            in_copy = [id_ for id_, a in self._checks.items() if a.task.request.cwd == thread.cwd]
            for task_id in in_copy:
                await self.cancel(task_id, command.call_id)
        await self.ask(thread.thread_id, command)

    async def wait(
        self,
        task_id: str,
        seconds: float = math.inf,
        on_change: Callable[[Task], Awaitable[None]] | None = None,
    ) -> Task:
        """The task, once it has finished or the time is up."""
        deadline = trio.current_time() + seconds
        while True:
            changed = self._journal.next_change(task_id)
            task = await self.task(task_id)
            if task.outcome or trio.current_time() >= deadline:
                return task
            with trio.move_on_at(min(deadline, trio.current_time() + HEARTBEAT_S)):
                if on_change:
                    await on_change(task)
                await changed.wait()

    async def ask(self, thread_id: str, command: Command) -> None:
        """Have a thread's actor carry out a command, starting the actor if it had retired."""
        if self._nursery.cancel_scope.cancel_called or self._stopped.is_set():
            raise Refusal("unavailable", "The gateway is stopping. Retry later.")
        if thread_id not in self._threads:
            self._threads[thread_id] = actor = ThreadActor(
                self._runtime, thread_id, self._agent_lane, lambda: self._threads.pop(thread_id)
            )
            self._nursery.start_soon(actor.run)
        await self._threads[thread_id].post(command).answered()

    async def task(self, task_id: str) -> Task:
        recent = self._journal.recent_task(task_id)
        return recent or await self._journal.read(lambda index: find_task(index, task_id))

    async def thread(self, thread_id: str) -> Thread:
        return await self._journal.read(lambda index: find_thread(index, thread_id))

    def _start_check(self, task: Task) -> None:
        async def run() -> None:
            await actor.run()
            del self._checks[task.task_id]
            actor.release()

        if not self._stopped.is_set():  # otherwise it stays queued, for the next start
            actor = TaskActor(self._runtime, task, Check(self._runtime, task), self._check_lane)
            self._checks[task.task_id] = actor
            self._nursery.start_soon(run)


def find_task(index: Index, task_id: str) -> Task:
    if task := index.task(task_id):
        return task
    latest = listed(task.task_id for task in index.tasks(5))
    message = f"There is no task {task_id!r}. The latest are: {latest}. See list_tasks."
    raise Refusal("not_found", message)


def find_thread(index: Index, thread_id: str) -> Thread:
    if thread := index.thread(thread_id):
        return thread
    latest = listed(thread.thread_id for thread in index.threads(5))
    message = f"There is no thread {thread_id!r}. The latest are: {latest}. See list_threads."
    raise Refusal("not_found", message)
