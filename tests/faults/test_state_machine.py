"""Random calls, exits, time-outs and restarts against the real actors, on a virtual clock."""

import threading
from collections import Counter
from itertools import count

import trio
import trio.testing
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

from gateway.audit.replay import check_index, replay
from gateway.store.folder import StateFolder
from tests.support.local import open_local, together
from tests.support.site import Site

RUNNING, QUEUED = 2, 4
ENDINGS = {
    ("exited", 0): "succeeded",
    ("exited", 1): "failed",
    ("timed_out",): "timed_out",
    ("runner_lost",): "interrupted",
}


class Loop:
    """A gateway on a trio loop in another thread, whose clock stands still."""

    def __init__(self, site):
        self.clock = trio.testing.MockClock()
        ready = threading.Event()
        self._thread = threading.Thread(
            target=lambda: trio.run(self._main, site, ready, clock=self.clock)
        )
        self._thread.start()
        assert ready.wait(60)

    async def _main(self, site, ready):
        self._token, self._stop = trio.lowlevel.current_trio_token(), trio.Event()
        async with open_local(site) as self.local:
            ready.set()
            await self._stop.wait()
            await self.local.stop(keep_tasks=self._keep_tasks)

    def do(self, action):
        """Await it on the loop, then let everything that follows from it happen."""

        async def settled():
            result = await action()
            while True:
                await trio.testing.wait_all_tasks_blocked()
                if not trio.testing.active_thread_count():
                    return result
                await trio.testing.wait_all_threads_completed()

        return trio.from_thread.run(settled, trio_token=self._token)

    def stop(self, keep_tasks=False):
        self._keep_tasks = keep_tasks
        self._token.run_sync_soon(self._stop.set)
        self._thread.join()


class Gateway(RuleBasedStateMachine):
    tasks = Bundle("tasks")

    def __init__(self, site, processes):
        super().__init__()
        site.settings["limits"] = {"running_tasks": RUNNING, "queued_tasks": QUEUED}
        self.site, self.processes, self.loop = site, processes, Loop(site)
        self.final, self.keyed, self.running = {}, {}, []

    def call(self, tool, **arguments):
        return self.loop.do(lambda: self.loop.local.call(tool, **arguments))

    def status(self, task):
        return self.call("get_task", task_id=task["task_id"])["status"]

    @rule(
        target=tasks, prompt=st.sampled_from("abcdef"), key=st.sampled_from([None, None, "k", "l"])
    )
    def create(self, prompt, key):
        local = self.loop.local
        task, twin = self.loop.do(
            lambda: together(*(local.create(f"hold {prompt}", idempotency_key=key) for _ in "12"))
        )
        if "task_id" not in task:
            assert task["error"]["code"] == ("conflict" if key in self.keyed else "limit")
            return multiple()
        assert task["task_id"] == twin["task_id"]
        assert key is None or self.keyed.setdefault(key, task["task_id"]) == task["task_id"]
        return task

    @rule(
        target=tasks,
        task=tasks,
        prompt=st.sampled_from(["hold x", "hold y", "quick"]),
        close=st.booleans(),
    )
    def resume_perhaps_while_closing(self, task, prompt, close):
        local = self.loop.local

        def calls():
            closing = [local.call("close_thread", thread_id=task["thread_id"])] if close else []
            return together(local.resume(task, prompt), *closing)

        made, *closed = self.loop.do(calls)
        assert [thread["status"] for thread in closed] == ["closed"] * close
        return made if "task_id" in made and not close else multiple()  # either may come first

    @rule(task=tasks)
    def cancel(self, task):
        expected = self.final.get(task["task_id"], "cancelled")
        assert self.call("cancel_task", task_id=task["task_id"])["status"] == expected

    @rule(which=st.integers(0, RUNNING), how=st.sampled_from([*ENDINGS, ("exited", 0)]))
    def end(self, which, how):
        async def end(task):
            self.processes.end(task["task_id"], *how)

        for task in self.running[which : which + 1]:
            self.loop.do(lambda task=task: end(task))
            assert self.status(task) == ENDINGS[how]

    @rule()
    def restart(self):
        self.loop.stop()
        assert not self.processes.alive
        self.loop = Loop(self.site)
        assert {self.status(task) for task in self.running} <= {"interrupted"}

    @rule(meanwhile=st.sampled_from([None, *ENDINGS]))
    def restart_keeping_the_tasks(self, meanwhile):
        self.loop.stop(keep_tasks=True)
        expected = {task["task_id"]: "running" for task in self.running}
        for task in self.running[:1] if meanwhile else ():
            self.processes.end(task["task_id"], *meanwhile)
            expected[task["task_id"]] = ENDINGS[meanwhile]
        self.loop = Loop(self.site)
        self.loop.do(trio.lowlevel.checkpoint)
        assert {task["task_id"]: self.status(task) for task in self.running} == expected

    @invariant()
    def the_rules_hold(self):
        self.loop.do(trio.lowlevel.checkpoint)
        tasks = self.call("list_tasks", limit=100)["tasks"][::-1]
        self.running = [task for task in tasks if task["status"] == "running"]
        queued = [task for task in tasks if task["status"] == "queued"]
        busy = Counter(task["thread_id"] for task in self.running)
        assert {task["task_id"] for task in self.running} == self.processes.alive
        assert len(self.running) <= RUNNING
        assert len(queued) <= QUEUED
        assert {*busy.values(), *self.processes.starts.values()} <= {1}
        assert len(self.running) == RUNNING or all(task["thread_id"] in busy for task in queued)
        closed = self.call("list_threads", status="closed", limit=100)["threads"]
        assert not any(thread["active_task_id"] for thread in closed)
        for task in tasks:
            if task["finished_at"] or task["task_id"] in self.final:
                assert self.final.setdefault(task["task_id"], task["status"]) == task["status"]

    def teardown(self):
        self.loop.stop()
        folder = StateFolder(self.site.state)
        assert check_index(folder).ok
        assert (
            self.final.items() <= {t.task_id: t.status for t in replay(folder, None).tasks}.items()
        )


def test_the_actors_keep_their_rules_in_any_history(tmp_path, processes):
    numbers = count()
    run_state_machine_as_test(
        lambda: Gateway(Site(tmp_path / str(next(numbers))), processes),
        settings=settings(max_examples=40, stateful_step_count=30),
    )
    assert len(processes.starts) > 40
