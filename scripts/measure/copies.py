"""How soon a copy is ready, against installing its dependencies."""

import io
import json
import shutil
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from measure import rig
from measure.figures import Figure
from measure.projects import commit

PACKAGES, FILES_EACH = 200, 50


def copies(folder: Path) -> Iterator[Figure]:
    project, install = folder / "dependent", ["npm", "install", "--offline", "--no-audit"]
    project.mkdir()
    wanted = {f"p{n}": f"file:{_package(folder, f'p{n}')}" for n in range(PACKAGES)}
    (project / "package.json").write_text(json.dumps({"dependencies": wanted}))
    (project / ".gitignore").write_text("node_modules\n.npm\n")
    rig.run(install, project)  # this fills npm's cache, and writes the lock file
    commit(project)

    def time_install() -> float:
        shutil.rmtree(project / "node_modules")
        began = time.perf_counter()
        rig.run(install, project)
        return time.perf_counter() - began

    install_s = median(time_install() for _ in range(3))
    config = {
        "projects": {"dependent": {"path": str(project), "setup": install}},
        "agents": {"writer": {"adapter": "text", "command": rig.ECHO, "isolation": "copy"}},
    }
    (home := folder / "copies").mkdir()
    (home / "projects.yaml").write_text(json.dumps(config))
    with rig.Server(rig.SERVE, home) as server:

        def time_copy(number: int) -> float:
            began = time.perf_counter()
            task = server.client.do(str(number), "dependent", "writer")
            middle = time.perf_counter()
            again = server.client.call("resume_thread", thread_id=task["thread_id"], prompt="x")
            server.client.call("await_task", task_id=again["task_id"])
            return (middle - began) - (time.perf_counter() - middle)

        first, *later = map(time_copy, range(8))
    name = "copy, 10,000 files in `node_modules`"
    yield Figure(f"The first {name}", first, install_s, "s", "`npm install`")
    yield Figure(f"A further {name}", median(later), install_s, "s", "`npm install`", 0.1)


def _package(folder: Path, name: str) -> Path:
    """Write a package as the registry would serve it."""
    files = {f"lib{n % 5}/{n}.js": f"exports.{name} = {n};\n" * 100 for n in range(FILES_EACH - 1)}
    files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
    with tarfile.open(path := folder / f"{name}.tgz", "w:gz") as archive:
        for file, text in files.items():
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return path
