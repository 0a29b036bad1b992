"""The thread actor: takes one command at a time, and runs its thread's tasks one at a time.

It never waits for a task itself, or it couldn't hear `cancel`. It lives only while it has work.
"""

import logging
from collections.abc import Callable

import trio

from gateway.actors.lane import Lane
from gateway.actors.runtime import Runtime
from gateway.actors.task import TaskActor
from gateway.actors.turn import Turn
from gateway.domain import decide
from gateway.domain.commands import Advance, CancelTask, CloseThread, Command, QueueTask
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
        self._closing: list[Letter] = []
        self._child: TaskActor | None = None

    def post(self, command: Command) -> Letter:
        letter = Letter(command)
        try:
            self._send.send_nowait(letter)
        except trio.WouldBlock:
            raise Refusal("limit", "Too many calls are waiting on this thread. Retry.") from None
        self._unanswered.add(letter)
        return letter

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as self._children:
                while self._child or self._send.statistics().current_buffer_used:
                    await self._take(await self._receive.receive())
                self._retire()  # no await since the mailbox was found empty
        finally:
            for letter in self._unanswered:
                letter.answer(Refusal("unavailable", "The gateway is stopping. Retry later."))

    async def _take(self, letter: Letter) -> None:
        refusal = ended = None
        if letter.command == Advance(child_ended=True):
            ended, self._child = self._child, None
        try:
            await self._handle(letter)
            await self._advance()
        except Refusal as error:
            refusal = error
        except JournalFailed:
            raise
        except Exception:
            logger.exception("The actor of thread %s failed", self._thread_id)
            refusal = Refusal("internal", "The gateway failed. See its console.")
        if ended:
            ended.release()
        if refusal or letter not in self._closing:
            self._answer(letter, refusal)

    async def _handle(self, letter: Letter) -> None:
        command = letter.command
        if isinstance(command, Advance):
            return
        thread = (await self._journal.read(self._state)).thread
        match command:
            case QueueTask():
                closing = bool(self._closing)
                await self._journal.commit(decide.queue_task(thread, command, closing=closing))
            case CancelTask() if thread:
                await self._cancel(thread, command)
            case CloseThread() if thread:
                self._closing.append(letter)
                for task_id in reversed(thread.unfinished):
                    await self._cancel(thread, CancelTask(task_id, command.call_id))

    async def _cancel(self, thread: Thread, command: CancelTask) -> None:
        if self._child and self._child.task.task_id == command.task_id:
            self._child.cancel(command.call_id)
        elif event := decide.cancel_waiting(thread, command):
            await self._journal.commit(event)

    async def _advance(self) -> None:
        """If no task is running: finish closing, or else start the next task."""
        while self._child is None:
            state = await self._journal.read(self._state)
            if state.thread and self._closing:
                await self._close(state.thread, self._closing.pop(0))
            elif not (state.thread and state.task):
                return
            elif skipped := decide.skip_after_failure(state.task, state.thread):
                await self._journal.commit(skipped)
            else:
                turn = Turn(self._runtime, state.task, state.thread)
                self._child = TaskActor(self._runtime, state.task, turn, self._lane)
                self._children.start_soon(self._supervise, self._child)

    async def _close(self, thread: Thread, letter: Letter) -> None:
        assert isinstance(letter.command, CloseThread)
        if event := decide.close_thread(thread, letter.command):
            await self._journal.commit(event)
        self._answer(letter)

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
