"""Write tests/data/golden/COMMIT: what that commit's gateway leaves on disk when it is killed.

    .venv/bin/python scripts/make_golden.py COMMIT

tests/store/test_upgrade.py opens the result with today's gateway. POSIX only.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import psutil

from measure import rig

CHECKOUT = rig.ROOT
# These belong to one process or one place. The index holds hashes that moving the log changes.
LEFT_OUT = shutil.ignore_patterns("index.sqlite*", "address.json", "*.lock", "token")


def play(root: Path) -> rig.Json:
    """Run the scenario in `root`. Returns its ids, and what the gateway answered about them."""
    shop = root / "shop"
    shop.mkdir()
    (shop / "prices.txt").write_text("tea 2\n")
    rig.git(shop, "init", "--template=", "--initial-branch=main")
    rig.git(shop, "add", "--all")
    rig.git(shop, "commit", "--message=Open the shop")
    shutil.copy(CHECKOUT / "tests" / "support" / "puppet.py", root)
    agent = {"adapter": "text", "command": ["/usr/bin/env", "python3", str(root / "puppet.py")]}

    def start() -> rig.Server:
        agents = {"puppet": agent, "writer": agent | {"isolation": "copy"}}
        checks = {"test": ["/bin/cat", "prices.txt"]}
        return rig.gateway(root, {"shop": shop}, checks, agents=agents, limits={"running_tasks": 1})

    def create(prompt: str) -> rig.Json:
        return server.client.call("create_task", project_id="shop", agent="puppet", prompt=prompt)

    def create_and_hold(name: str) -> rig.Json:
        task = create(f"say half\nnote runs {name}\nwait never")
        rig.wait_until(lambda: (shop / "runs").exists() and name in (shop / "runs").read_text())
        return task

    with start() as server:
        tasks = {"wrote": server.client.do("write prices.txt tea 3\nsay raised", "shop", "writer")}
        copy = {"project_id": "shop", "thread_id": tasks["wrote"]["thread_id"]}
        tasks["check"] = server.client.call("run_check", check_id="test", **copy)
        tasks["interrupted"] = create_and_hold("interrupted")
    with start() as server:
        tasks["killed"] = create_and_hold("killed")
        tasks["queued"] = create("note runs queued\nsay at last")
        calls = [("git_diff", copy), ("get_task_diff", {"task_id": tasks["wrote"]["task_id"]})]
        for name in ("wrote", "check", "interrupted"):
            task = {"task_id": tasks[name]["task_id"]}
            calls += [("get_task", task), ("read_task_output", task | {"part": "stdout"})]
        calls += [
            ("get_thread", {"thread_id": tasks[name]["thread_id"]})
            for name in ("wrote", "interrupted")
        ]
        answers = [[tool, given, server.client.call(tool, **given)] for tool, given in calls]
        for process in (gateway := psutil.Process(server.process.pid), *gateway.children(True)):
            process.kill()
    return {
        "root": str(root),
        "tasks": {name: task["task_id"] for name, task in tasks.items()},
        "answers": answers,
        "replay": json.loads(rig.run(rig.command(root, "replay", "--json"), root)),
    }


def main(commit: str) -> None:
    target = CHECKOUT / "tests" / "data" / "golden" / commit
    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory(prefix="demo") as root:
        rig.run(["tar", "-x"], Path(code), rig.git(CHECKOUT, "archive", commit))
        rig.ROOT = Path(code)
        facts = play(Path(root).resolve())
        for name in ("shop", "state", "state-copies"):
            shutil.copytree(Path(root, name), target / name, ignore=LEFT_OUT)
    # Git can store neither an empty folder nor one that is named .git.
    folders = sorted(path for path in target.rglob("*") if path.is_dir())
    facts["empty"] = [p.relative_to(target).as_posix() for p in folders if not any(p.iterdir())]
    for folder in folders:
        if folder.name == ".git":
            folder.rename(folder.with_name("dot-git"))
    (target / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
