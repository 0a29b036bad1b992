"""Running a task's program so that nothing of it outlives the task."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE

import psutil
import trio
from msgspec import Struct

from gateway.domain.events import ProcessSpawned
from gateway.runner.environment import MARK_VARIABLE
from gateway.runner.programs import ProgramError
from gateway.store.folder import find_process

if sys.platform == "win32":
    from gateway.runner.windows import SPAWN_OPTIONS, Tree
else:
    from gateway.runner.posix import SPAWN_OPTIONS, Tree

GRACE_S = 3  # between asking a tree to stop and killing it
_SURVEY_EVERY_S = 0.5
_DRAIN_S = 5  # the pipes close with the tree, unless a process outside it was handed one

Sink = Callable[[bytes], Awaitable[None]]


class Launch(Struct, frozen=True):
    argv: tuple[str, ...]  # from `programs.resolve`
    cwd: str
    env: dict[str, str]
    stdin: bytes = b""


class Child:
    def __init__(self, process: trio.Process, created: float) -> None:
        self.pid = process.pid
        self.created = created
        self.wait = process.wait


@asynccontextmanager
async def running(
    launch: Launch, task_id: str, on_stdout: Sink, on_stderr: Sink
) -> AsyncIterator[Child]:
    """Start a program. However the block ends, the whole tree is gone and its output delivered.

    Raises ProgramError if it can't start. The sinks must not raise.
    """
    with trio.CancelScope(shield=True):
        process, tree, created = await _spawn(launch, task_id)
    failure: Exception | None = None
    drain = trio.CancelScope(shield=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_pump, process, launch.stdin, on_stdout, on_stderr, drain)
        surveying = trio.Lock()
        nursery.start_soon(_keep_surveying, tree, surveying)
        try:
            yield Child(process, created)
        except Exception as error:
            failure = error  # raised below, so that the nursery doesn't wrap it in a group
        finally:
            nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                async with surveying:
                    await trio.to_thread.run_sync(
                        tree.end, GRACE_S, limiter=trio.CapacityLimiter(1)
                    )
                with trio.move_on_after(_DRAIN_S):
                    await process.wait()
            drain.relative_deadline = _DRAIN_S
    if failure:
        raise failure


def end_leftovers(task_id: str, spawned: ProcessSpawned | None) -> None:
    """End what a task of a dead gateway left running. Blocks."""
    root = find_process(spawned.pid, spawned.created) if spawned else None
    Tree.left_behind(task_id, root).end(GRACE_S)


async def _spawn(launch: Launch, task_id: str) -> tuple[trio.Process, Tree, float]:
    def adopt() -> float:
        tree.adopt(process.pid)
        with suppress(psutil.Error):
            return psutil.Process(process.pid).create_time()
        return 0

    tree = await trio.to_thread.run_sync(Tree, task_id)
    try:
        process = await trio.lowlevel.open_process(
            launch.argv,
            cwd=launch.cwd,
            env={**launch.env, MARK_VARIABLE: task_id},
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            **SPAWN_OPTIONS,
        )
        return process, tree, await trio.to_thread.run_sync(adopt)
    except (OSError, ValueError) as error:
        raise ProgramError(f"Can't start {launch.argv[0]}: {error}") from None


async def _pump(
    process: trio.Process, stdin: bytes, on_stdout: Sink, on_stderr: Sink, scope: trio.CancelScope
) -> None:
    assert process.stdin and process.stdout and process.stderr  # noqa: PT018
    with scope:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_send, process.stdin, stdin)
            nursery.start_soon(_receive, process.stdout, on_stdout)
            nursery.start_soon(_receive, process.stderr, on_stderr)


async def _send(stream: trio.abc.SendStream, data: bytes) -> None:
    # Both CLIs hang until stdin is closed. A program is free not to read it.
    with suppress(trio.BrokenResourceError):
        async with stream:
            await stream.send_all(data)


async def _receive(stream: trio.abc.ReceiveStream, sink: Sink) -> None:
    async with stream:
        async for chunk in stream:
            await sink(bytes(chunk))


async def _keep_surveying(tree: Tree, lock: trio.Lock) -> None:
    while True:
        await trio.sleep(_SURVEY_EVERY_S)
        async with lock:
            await trio.to_thread.run_sync(tree.survey)
