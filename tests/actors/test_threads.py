import pytest

from tests.support.local import open_local, together, until
from tests.support.site import is_alive


async def test_twenty_identical_calls_start_one_process(site, local):
    tasks = await together(*(local.create("pid pids\nwait go") for _ in range(20)))
    assert len({task["task_id"] for task in tasks}) == 1
    assert sum(task["deduplicated"] for task in tasks) == 19
    (site.project / "go").touch()
    await local.finish(tasks[0])
    assert len(site.notes("pids")) == 1
    assert (await local.create("pid pids\nwait go"))["deduplicated"] is False


async def test_twenty_different_calls_respect_the_limit_in_order(site):
    site.settings["limits"] = {"running_tasks": 3}
    async with open_local(site) as local:
        tasks = await together(*(local.create(f"wait go\nsay {n}") for n in range(20)))
        await until(lambda: len(site.events("task_started")) == 3)
        (site.project / "go").touch()
        assert {(await local.finish(task))["status"] for task in tasks} == {"succeeded"}
    queued, started = (
        [e["task_id"] for e in site.events(k)] for k in ("task_queued", "task_started")
    )
    assert started == queued
    running = peak = 0
    for event in site.events():
        running += {"task_started": 1, "task_finished": -1}.get(event["type"], 0)
        peak = max(peak, running)
    assert peak == 3


async def test_keys_and_conversations_decide_what_is_a_repeat(local):
    first = await local.create("say a", idempotency_key="k")
    await local.finish(first)
    again = await local.create("say a", idempotency_key="k")
    assert (again["task_id"], again["deduplicated"]) == (first["task_id"], True)
    assert (await local.create("say b", idempotency_key="k"))["error"]["code"] == "conflict"
    distinct = [
        await local.create("wait never", idempotency_key="one"),
        await local.create("wait never", idempotency_key="two"),
        await local.create("wait never", session="chat-1", idempotency_key="one"),
        await local.create("wait never", session="chat-2"),
    ]
    assert [task["deduplicated"] for task in distinct] == [False] * 4


async def test_a_thread_runs_its_tasks_one_at_a_time(site, local):
    first = await local.create("wait go\nnote order 1")
    second = await local.resume(first, "note order 2")
    dropped = await local.resume(first, "note order 3")
    assert (await local.call("cancel_task", task_id=dropped["task_id"]))["started_at"] is None
    thread = await local.call("get_thread", thread_id=first["thread_id"])
    assert (thread["active_task_id"], thread["task_count"]) == (first["task_id"], 3)
    (site.project / "go").touch()
    await local.finish(second)
    assert site.notes("order") == ["1", "2"]


async def test_tasks_behind_a_failure_do_not_run_but_later_ones_do(site, local):
    first = await local.create("wait go\nexit 1")
    behind = await local.resume(first, "note ran behind")
    (site.project / "go").touch()
    assert (await local.finish(behind))["error"]["code"] == "predecessor_failed"
    await local.finish(await local.resume(first, "note ran later"))
    assert site.notes("ran") == ["later"]


async def test_closing_cancels_what_is_unfinished_and_is_final(site, local):
    first = await local.create("pid pids\nwait never")
    await local.resume(first, "say never")
    [pid] = await until(lambda: site.notes("pids"))
    closed, again = await together(
        *(local.call("close_thread", thread_id=first["thread_id"]) for _ in "12")
    )
    assert closed == again
    assert (closed["status"], closed["active_task_id"]) == ("closed", None)
    assert not is_alive(pid)
    assert [event["status"] for event in site.events("task_finished")] == ["cancelled"] * 2
    assert len(site.events("thread_closed")) == 1
    assert (await local.resume(first, "say hi"))["error"]["code"] == "conflict"


async def test_a_full_queue_is_refused(site):
    site.settings["limits"] = {"running_tasks": 1, "queued_tasks": 2}
    async with open_local(site) as local:
        await local.create("wait never")
        await until(lambda: site.events("task_started"))
        results = await together(*(local.create(f"say {n}") for n in range(5)))
    assert sorted((result["error"] or {}).get("code", "") for result in results) == [
        "",
        "",
        *["limit"] * 3,
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda settings: settings["projects"].clear(),
        lambda settings: settings["agents"].clear(),
        lambda settings: settings["projects"]["shop"].update(path="home"),
        lambda settings: settings["projects"]["shop"].update(agents=[]),
        lambda settings: settings["agents"]["puppet"].update(adapter="codex"),
        lambda settings: settings["agents"]["puppet"].update(isolation="copy"),
    ],
)
async def test_a_thread_does_not_go_on_under_another_config(site, change):
    async with open_local(site) as local:
        first = await local.do("say hi")
    change(site.settings)
    async with open_local(site) as local:
        task = await local.finish(await local.resume(first, "say hi"))
    assert (task["error"]["code"], task["started_at"]) == ("config_changed", None)


async def test_a_follow_up_keeps_its_place_before_later_threads(site):
    site.settings["limits"] = {"running_tasks": 1}
    async with open_local(site) as local:
        await local.resume(await local.create("wait go"), "note order follow-up")
        later = await local.create("note order later")
        (site.project / "go").touch()
        await local.finish(later)
    assert site.notes("order") == ["follow-up", "later"]
