"""What the sandbox adds to a check, through `run_check`, on a small project and a large one."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml

from measure import rig
from measure.figures import Figure, interleaved

BUDGET_MS = 50
_SIZES = {"small": 100, "large": 10_000}


def sandbox(folder: Path) -> Iterator[Figure]:
    home = folder / "sandbox"
    checks = {"test": [sys.executable, "-S", "-c", "print('done')"]}
    projects = {
        f"{size}-{kind}": {
            "path": str(_project(home / f"{size}-{kind}", files)),
            "checks": checks,
            "sandbox": kind == "confined",
        }
        for size, files in _SIZES.items()
        for kind in ("confined", "free")
    }
    time.sleep(2)  # the listing of a folder that has just changed is not kept
    (home / "projects.yaml").write_text(yaml.safe_dump({"projects": projects, "agents": {}}))
    with rig.Server(rig.SERVE, home) as server:

        def check(project: str) -> None:
            task = server.client.call("run_check", project_id=project, check_id="test")
            done = server.client.call("await_task", task_id=task["task_id"], timeout_ms=60_000)
            if done["status"] != "succeeded":
                raise RuntimeError(done)

        ms = interleaved(40, **{name: partial(check, name) for name in projects})
    for size, files in _SIZES.items():
        free = ms[f"{size}-free"]
        name = f"What the sandbox adds to a check of {free:.0f} ms, with {files:,} files"
        yield Figure(name, ms[f"{size}-confined"] - free, BUDGET_MS, "ms", "its budget", 1)


def _project(folder: Path, files: int) -> Path:
    """Make a repository with ten files to a folder, and a blocked file at two depths."""
    for number in range(files):
        file = folder / f"package{number // 100}" / f"part{number // 10}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"NUMBER = {number}\n")
    rig.git(folder, "init", "--quiet")
    rig.git(folder, "add", "--all")
    rig.git(folder, "commit", "--quiet", "--message=Start")
    for place in (folder, folder / "package0" / "part0"):
        (place / ".env").write_text("KEY=dummy\n")
    return folder
