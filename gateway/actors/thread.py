"""The thread actor: takes one command at a time, and runs its thread's tasks one at a time.

It never waits for a task itself, or it couldn't hear `cancel`. It lives only while it has work.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from gateway.actors import isolation
from gateway.actors.lane import Lane
from gateway.actors.runtime import Runtime
from gateway.actors.task import TaskActor
from gateway.actors.turn import Turn
from gateway.domain import decide
from gateway.domain.commands import (
    Advance,
    ApplyThread,
    CancelTask,
    CloseThread,
    Command,
    QueueTask,
)
from gateway.domain.states import State, Thread
from gateway.errors import Refusal
from gateway.store.index import Index
from gateway.store.journal import JournalFailed

logger = logging.getLogger(__name__)

MAILBOX_SIZE = 64


class Letter:
    """A command, and the answer that its sender waits for."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self._answered = trio.Event()
        self._refusal: Refusal | None = None

    def answer(self, refusal: Refusal | None = None) -> None:
        if not self._answered.is_set():
            self._refusal = refusal
            self._answered.set()

    async def answered(self) -> None:
        await self._answered.wait()
        if self._refusal:
            raise self._refusal


class ThreadActor:
    def __init__(
        self, runtime: Runtime, thread_id: str, lane: Lane, retire: Callable[[], object]
    ) -> None:
        self._runtime = runtime
        self._journal = runtime.journal
        self._thread_id = thread_id
        self._lane = lane
        self._retire = retire
        self._send, self._receive = trio.open_memory_channel[Letter](MAILBOX_SIZE)
        self._unanswered: set[Letter] = set()
        self._chores: deque[Letter] = deque()  # closes and applies, which wait for an idle thread
        self._is_doing_chore = False
        self._child: TaskActor | None = None

    def post(self, command: Command) -> Letter:
        letter = Letter(command)
        try:
            self._send.send_nowait(letter)
        except trio.WouldBlock:
            raise Refusal("limit", "Too many calls are waiting on this thread. Retry.") from None
        self._unanswered.add(letter)
        return letter

    @property
    def _is_busy(self) -> bool:
        return self._child is not None or self._is_doing_chore

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as self._children:
                while self._is_busy or self._send.statistics().current_buffer_used:
                    await self._take(await self._receive.receive())
                self._retire()  # no await since the mailbox was found empty
        finally:
            for letter in self._unanswered:
                letter.answer(Refusal("unavailable", "The gateway is stopping. Retry later."))

    async def _take(self, letter: Letter) -> None:
        ended = None
        if letter.command == Advance(child_ended=True):
            ended, self._child, self._is_doing_chore = self._child, None, False
        refusal = await self._attempt(self._handle(letter)) or await self._attempt(self._advance())
        if ended:
            ended.release()
        if refusal or not isinstance(letter.command, CloseThread | ApplyThread):
            self._answer(letter, refusal)

    async def _attempt(self, step: Awaitable[None]) -> Refusal | None:
        """A bug fails the one command, and leaves the actor running."""
        try:
            await step
        except Refusal as refusal:
            return refusal
        except JournalFailed:
            raise
        except Exception:
            logger.exception("The actor of thread %s failed", self._thread_id)
            return Refusal("internal", "The gateway failed. See its console.")
        return None

    async def _handle(self, letter: Letter) -> None:
        command = letter.command
        if isinstance(command, Advance):
            return
        thread = (await self._journal.read(self._state)).thread
        match command:
            case QueueTask():
                closing = any(isinstance(chore.command, CloseThread) for chore in self._chores)
                await self._journal.commit(decide.queue_task(thread, command, closing=closing))
            case CancelTask() if thread:
                await self._cancel(thread, command)
            case CloseThread() if thread:
                self._chores.append(letter)
                for task_id in reversed(thread.unfinished):
                    await self._cancel(thread, CancelTask(task_id, command.call_id))
            case ApplyThread() if thread:
                decide.needs_applying(thread, command)  # refuses now, rather than after the wait
                self._chores.append(letter)

    async def _cancel(self, thread: Thread, command: CancelTask) -> None:
        if self._child and self._child.task.task_id == command.task_id:
            self._child.cancel(command.call_id)
        elif event := decide.cancel_waiting(thread, command):
            await self._journal.commit(event)

    async def _advance(self) -> None:
        """If the thread is idle: start the next chore, or else the next task."""
        while not self._is_busy:
            state = await self._journal.read(self._state)
            if state.thread and self._chores:
                self._is_doing_chore = True
                self._children.start_soon(self._do_chore, state.thread, self._chores[0])
            elif not (state.thread and state.task):
                return
            elif skipped := decide.skip_after_failure(state.task, state.thread):
                await self._journal.commit(skipped)
            else:
                turn = Turn(self._runtime, state.task, state.thread)
                self._child = TaskActor(self._runtime, state.task, turn, self._lane)
                self._children.start_soon(self._supervise, self._child)

    async def _do_chore(self, thread: Thread, letter: Letter) -> None:
        self._answer(letter, await self._attempt(self._chore(thread, letter.command)))
        self._chores.popleft()
        await self._send.send(Letter(Advance(child_ended=True)))

    async def _chore(self, thread: Thread, command: Command) -> None:
        if isinstance(command, ApplyThread) and decide.needs_applying(thread, command):
            await isolation.apply(self._runtime, thread, command)
        elif isinstance(command, CloseThread) and (event := decide.close_thread(thread, command)):
            await isolation.check_can_close(self._runtime, thread, command)
            await self._journal.commit(event)
            if thread.isolation == "copy":
                await isolation.remove_copy(self._runtime, thread.thread_id)

    async def _supervise(self, child: TaskActor) -> None:
        await child.run()
        await self._send.send(Letter(Advance(child_ended=True)))

    def _state(self, index: Index) -> State:
        """The thread, and the task that is next in it."""
        thread = index.thread(self._thread_id)
        upcoming = thread.unfinished[:1] if thread else ()
        return State(index.task(upcoming[0]) if upcoming else None, thread)

    def _answer(self, letter: Letter, refusal: Refusal | None = None) -> None:
        self._unanswered.discard(letter)
        letter.answer(refusal)
