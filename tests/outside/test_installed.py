"""The gateway as a user gets it: built, and installed far from the checkout."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.outside.support import installed, run
from tests.support.site import ROOT
from tests.support.ui import Ui

pytestmark = pytest.mark.outside


@pytest.fixture
def offline():
    """pip's options for taking every dependency from the wheels that were fetched beforehand."""
    return ["--no-index", "--find-links", installed(ROOT / ".cache" / "wheels")]


@pytest.fixture
def wheel(site, offline):
    dist = site.root / "dist"
    run(site, sys.executable, "-m", "pip", "wheel", *offline, "--no-deps", "-w", dist, ROOT)
    [built] = dist.iterdir()
    return built


def test_a_git_url_installs_the_command_and_every_committed_file(site, offline):
    target = site.root / "installed"
    install = [sys.executable, "-m", "pip", "install", "--no-compile", "--no-deps", *offline]
    run(site, *install, "--target", target, f"git+{ROOT.as_uri()}")
    listing = ["git", "-C", ROOT, "ls-tree", "-r", "--name-only", "HEAD", "eventlog", "gateway"]
    names = run(site, *listing).splitlines()
    assert "gateway/__main__.py" in names
    assert [name for name in names if not (target / name).exists()] == []
    command = target / "bin" / "agents-mcp-gateway"
    assert "serve" in run(site, command, "--help", env={"PYTHONPATH": str(target)})


def test_an_installed_wheel_runs_a_task_and_shows_it(site, serve, offline, wheel):
    del site.env["PYTHONPATH"]
    venv = site.root / "tools & co"
    python = venv / "bin" / "python"
    run(site, sys.executable, "-m", "venv", "--without-pip", venv)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(site, *install, *offline, wheel)
    imported = run(site, python, "-c", "import gateway; print(gateway.__file__)")
    assert Path(imported).is_relative_to(venv)

    site.command = [str(venv / "bin" / "agents-mcp-gateway")]
    serve()
    made = site.run("call", "create_task", "project_id=shop", "agent=puppet", "prompt=say tea")
    task_id = json.loads(made.stdout)["task_id"]
    done = site.run("call", "await_task", f"task_id={task_id}", "timeout_ms=50000")
    assert json.loads(done.stdout)["result"] == "tea\n"
    assert site.run("verify").returncode == 0

    ui = Ui(site)
    try:
        assert "say tea" in ui.html("events")
        assets = re.findall(r'"([\w.]+\.(?:css|js|svg))"', ui.html())
        assert {Path(asset).suffix for asset in assets} == {".css", ".js", ".svg"}
        assert all(ui.html(asset) for asset in assets)
    finally:
        ui.stop()
