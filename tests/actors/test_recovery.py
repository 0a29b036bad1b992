import signal

import psutil
import pytest

from tests.support.site import WINDOWS, eventually, is_alive


def answers(gateway):
    tasks = gateway.call("list_tasks")["tasks"]
    return [
        tasks,
        gateway.call("list_threads"),
        *(gateway.call("get_task", task_id=task["task_id"]) for task in tasks),
        *(gateway.call("get_thread", thread_id=task["thread_id"]) for task in tasks),
        *(
            gateway.call("read_task_output", task_id=task["task_id"], part="stdout")
            for task in tasks
        ),
    ]


def test_a_gateway_killed_with_its_runner_loses_nothing_and_runs_nothing_twice(site, serve):
    site.settings["limits"] = {"running_tasks": 1}
    gateway = serve()
    done = gateway.finish(gateway.create("say early"))
    running = gateway.create(
        "say so far\npython out.write(b'and')\nnote ran first\ndetach pids\npid pids\nwait never"
    )
    behind = gateway.call("resume_thread", thread_id=running["thread_id"], prompt="note ran behind")
    others = [gateway.create(f"note ran {name}") for name in ("second", "third")]
    eventually(lambda: len(site.notes("pids")) == 2)
    eventually(
        lambda: gateway.call("read_task_output", task_id=running["task_id"], part="stdout")["text"]
    )
    gateway.kill()
    psutil.Process(site.events("runner_started")[-1]["pid"]).kill()

    gateway = serve()
    assert gateway.finish(done) == done
    lost = gateway.finish(running)
    assert (lost["status"], "runner was killed" in lost["note"]) == ("interrupted", True)
    assert not any(map(is_alive, site.notes("pids")))
    assert (
        gateway.call("read_task_output", task_id=running["task_id"], part="stdout")["text"]
        == "so far\nand"
    )
    assert gateway.finish(behind)["error"]["code"] == "predecessor_failed"
    assert [gateway.finish(task)["status"] for task in others] == ["succeeded"] * 2
    assert site.notes("ran") == ["first", "second", "third"]

    before = answers(gateway)
    gateway.kill()
    (site.state / "index.sqlite").unlink()
    assert answers(serve()) == before
    assert site.run("verify").returncode == 0


@pytest.mark.parametrize("how", [signal.SIGTERM] if WINDOWS else [signal.SIGTERM, signal.SIGINT])
def test_a_clean_stop_ends_running_tasks_and_keeps_queued_ones(site, serve, how):
    site.settings["limits"] = {"running_tasks": 1}
    gateway = serve()
    gateway.create("detach pids\npid pids\nwait never")
    queued = gateway.create("say later")
    eventually(lambda: len(site.notes("pids")) == 2)
    assert gateway.stop(how) == 0
    assert not any(map(is_alive, site.notes("pids")))
    assert [event["status"] for event in site.events("task_finished")] == ["interrupted"]
    assert serve().finish(queued)["result"] == "later\n"
