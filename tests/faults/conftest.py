from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from gateway.actors import recovery, run


class Processes:
    """In place of real ones, where a test needs thousands. A prompt `hold ...` runs until told."""

    def __init__(self):
        self.starts = Counter()
        self.alive = {}  # by task: the channel that takes its exit code

    @asynccontextmanager
    async def running(self, launch, task_id, on_stdout, on_stderr):
        self.starts[task_id] += 1
        self.alive[task_id], exits = trio.open_memory_channel(1)
        if not launch.stdin.startswith(b"hold"):
            self.alive[task_id].send_nowait(0)
        try:
            await on_stdout(launch.stdin)
            yield SimpleNamespace(pid=0, created=0.0, wait=exits.receive)
        finally:
            del self.alive[task_id]


@pytest.fixture
def processes(monkeypatch):
    fake = Processes()
    monkeypatch.setattr(run, "running", fake.running)
    monkeypatch.setattr(recovery, "end_leftovers", lambda *_: None)
    return fake
