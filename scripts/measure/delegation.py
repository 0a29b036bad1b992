"""What it costs to hand a task to an agent: the time, and the memory of the task's runner."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from measure import rig
from measure.figures import Figure, interleaved

INSTANT = [sys.executable, "-S", "-c", "print('done')"]
RUNNER_BUDGET_MB = 15

_PRINT_AND_WAIT = """
import sys, time
for _ in range(500_000):
    sys.stdout.write("x" * 99 + "\\n")
sys.stdout.flush()
open("printed", "w").close()
time.sleep(120)
"""


def delegation(folder: Path) -> Iterator[Figure]:
    home = folder / "delegation"
    agents = {
        "instant": {"adapter": "text", "command": INSTANT},
        "talker": {"adapter": "text", "command": [sys.executable, "-S", "-c", _PRINT_AND_WAIT]},
    }
    with rig.gateway(home, agents=agents) as server, _agenthub(folder / "agenthub") as theirs:
        prompts = map(str, range(10**9))
        ms = interleaved(
            100,
            ours=lambda: server.client.do(next(prompts), agent="instant"),
            theirs=lambda: theirs(next(prompts)),
        )
        name = "`create_task` to the end of `await_task`"
        yield Figure(name, ms["ours"], ms["theirs"], "ms", "`agenthub-gateway`", 0.5)
        name = "A runner's memory, after 50 MB of output"
        yield Figure(name, _runner_mb(server, home), RUNNER_BUDGET_MB, "MB", "its budget", 1)


@contextmanager
def _agenthub(home: Path) -> Iterator[Callable[[str], None]]:
    """Start PyPI's agenthub-gateway. Yields a function that runs one task of the instant agent."""
    project, spec = home / "plain", home / ".agenthub" / "agents" / "instant.json"
    project.mkdir(parents=True)
    spec.parent.mkdir(parents=True)
    agent = {"name": "instant", "command": INSTANT[0], "args": [*INSTANT[1:], "{prompt}"]}
    spec.touch(0o600)
    spec.write_text(json.dumps(agent | {"modes": {"workspace-write": []}}))
    with rig.stdio_server(["-m", "agenthub", "mcp"], home) as call:

        def do(prompt: str) -> None:
            task = call("start_task", agent="instant", prompt=prompt, workdir=str(project))
            done = json.loads(call("wait_task", task_id=json.loads(task)["task_id"]))
            if done["status"] != "succeeded":
                raise RuntimeError(done)

        yield do


def _runner_mb(server: rig.Server, home: Path) -> float:
    """Return the resident memory of a runner whose agent has printed 50 MB and still runs."""
    task = server.client.call("create_task", project_id="plain", agent="talker", prompt="Talk")
    rig.wait_until((home / "plain" / "printed").exists)
    [pid] = (
        event["pid"]
        for _, event in rig.events(home)
        if event["type"] == "runner_started" and event["task_id"] == task["task_id"]
    )
    return psutil.Process(pid).memory_info().rss / 1e6
