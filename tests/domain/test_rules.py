from datetime import UTC, datetime, timedelta

import pytest

from gateway.domain import decide
from gateway.domain import events as ev
from gateway.domain.commands import CloseThread, QueueTask
from gateway.domain.evolve import evolve, state_before
from gateway.domain.states import Stamp
from gateway.domain.values import TaskError, Usage
from gateway.errors import Refusal
from tests.support.events import queued, started

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def given(*events):
    tasks, threads = {}, {}
    for seq, event in enumerate(events, 1):
        before = state_before(event, tasks.get, threads.get)
        after = evolve(before, event, Stamp(seq, NOON.isoformat(), "hash"))
        if after.task:
            tasks[after.task.task_id] = after.task
        if after.thread:
            threads[after.thread.thread_id] = after.thread
    return tasks, threads.get("thread")


def test_a_task_ends_exactly_once():
    ends = [
        ev.TaskFinished("a", "cancelled", usage=Usage(5)),
        ev.TaskFinished("a", "succeeded", usage=Usage(5)),
    ]
    tasks, thread = given(queued("a"), *ends, started("a"), queued("a"), started("unknown"))
    assert (tasks["a"].status, tasks["a"].started_at, tasks["a"].latest.seq) == (
        "cancelled",
        None,
        2,
    )
    assert (thread.task_count, thread.usage) == (1, Usage(5))


@pytest.mark.parametrize(
    ("status", "skipped"),
    [
        ("failed", True),
        ("timed_out", True),
        ("interrupted", True),
        ("cancelled", False),
        ("succeeded", False),
    ],
)
def test_what_stops_the_task_behind(status, skipped):
    tasks, thread = given(queued("a"), queued("b"), ev.TaskFinished("a", status))
    assert (decide.skip_after_failure(tasks["b"], thread) is not None) == skipped


def test_a_skipped_task_does_not_stop_one_sent_after_the_failure():
    skip = ev.TaskFinished("b", "failed", TaskError("predecessor_failed", ""))
    tasks, thread = given(
        queued("a"), queued("b"), ev.TaskFinished("a", "failed"), queued("c"), skip
    )
    assert decide.skip_after_failure(tasks["c"], thread) is None


def test_a_closed_thread_takes_no_task_and_is_not_closed_twice():
    _, thread = given(
        queued("a"), ev.TaskFinished("a", "succeeded"), ev.ThreadClosed("thread", "shop")
    )
    assert decide.close_thread(thread, CloseThread(False, "call")) is None
    with pytest.raises(Refusal, match="closed"):
        decide.queue_task(thread, QueueTask(queued("b")), closing=False)


def test_only_a_recent_queued_task_survives_a_restart():
    tasks, _ = given(queued("a"), started("a"), queued("b"))
    assert not decide.survives_restart(tasks["a"], NOON)
    assert decide.survives_restart(tasks["b"], NOON + timedelta(hours=23))
    assert not decide.survives_restart(tasks["b"], NOON + timedelta(hours=25))


@pytest.mark.parametrize(
    ("kind", "seconds", "joins"), [("check", 4, True), ("check", 6, False), ("agent", 600, True)]
)
def test_a_running_check_is_joined_only_briefly(kind, seconds, joins):
    tasks, _ = given(queued("a", kind=kind), started("a"))
    now = NOON + timedelta(seconds=seconds)
    assert (decide.repeat_of(queued("b", kind=kind), None, [tasks["a"]], now) is not None) == joins


def test_a_new_session_starts_its_total_afresh():
    history = [
        queued("a"),
        started("a", "one"),
        ev.TaskFinished("a", "succeeded", session_total=Usage(9)),
        queued("b"),
        started("b", "one"),
    ]
    assert given(*history)[1].session_total == Usage(9)
    assert given(*history, ev.SessionBound("b", None))[1].session_total is None
