"""Picking up after a gateway that stopped, cleanly or not. Safe to interrupt and repeat."""

from datetime import UTC, datetime
from functools import partial

import trio

from gateway.actors import isolation
from gateway.actors.recording import with_changes
from gateway.actors.runtime import Runtime
from gateway.actors.task import record_end
from gateway.domain import decide
from gateway.domain import events as ev
from gateway.domain.states import Task
from gateway.runner.child import end_leftovers
from gateway.store import outputs


async def recover(runtime: Runtime) -> list[Task]:
    """Close the books on what can't go on. Returns the tasks to queue again, in order."""
    journal, now = runtime.journal, datetime.now(UTC)
    await isolation.recover(runtime)
    unfinished = await journal.read(lambda index: index.unfinished())
    survivors = []
    async with trio.open_nursery() as nursery:
        for task in unfinished:
            if decide.survives_restart(task, now):
                survivors.append(task)
            else:
                nursery.start_soon(_interrupt, runtime, task)
    await journal.keep(lambda: outputs.discard_spools(runtime.folder))
    return survivors


async def _interrupt(runtime: Runtime, task: Task) -> None:
    if task.started_at:
        await trio.to_thread.run_sync(end_leftovers, task.task_id, task.process)
        await runtime.journal.keep(
            lambda: outputs.release_last_line(
                runtime.folder, task.task_id, runtime.output_masker(task.request)
            )
        )
    ending = ev.TaskFinished(task.task_id, "interrupted")
    await record_end(
        runtime.journal, ending, partial(with_changes, runtime, task.request, task.tree_before)
    )
