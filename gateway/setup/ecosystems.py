"""The `checks` and `setup` that suit a project, going by the files at its root."""

import os
from pathlib import Path

from msgspec import Struct

from gateway.settings import Project
from gateway.text import decode
from gateway.workspace.checks import checks_of, package_manager

_PYTHON_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "tox.ini",
    "requirements.txt",
    "requirements-dev.txt",
)


class Commands(Struct):
    checks: dict[str, list[str]] = {}
    setup: list[str] = []


def commands_for(folder: Path) -> Commands:
    """In a project of several languages, the first to offer a command wins."""
    found = Commands()
    for each in filter(None, (detect(folder) for detect in (_python, _rust, _go, _node))):
        found.checks |= {
            name: argv for name, argv in each.checks.items() if name not in found.checks
        }
        found.setup = found.setup or each.setup
    return found


def _node(folder: Path) -> Commands | None:
    manager = package_manager(folder)
    if manager is None:
        return None
    checks = {str(name): list(argv) for name, argv in checks_of(Project(folder), folder).items()}
    is_locked = manager == "npm" and (folder / "package-lock.json").exists()
    return Commands(checks, [manager, "ci" if is_locked else "install"])


def _python(folder: Path) -> Commands | None:
    files = [folder / name for name in _PYTHON_FILES if (folder / name).is_file()]
    if not files:
        return None
    # A copy has no .venv, so the project's own is named in full.
    venv = folder / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    runner = [str(venv) if venv.exists() else "python" if os.name == "nt" else "python3", "-m"]
    setup = []
    for lock_file, tool, verb in (("poetry.lock", "poetry", "install"), ("uv.lock", "uv", "sync")):
        if (folder / lock_file).exists():
            runner, setup = [tool, "run"], [tool, verb]
    mentioned = "".join(decode(file.read_bytes()) for file in files)
    checks = {"test": [*runner, "pytest"]}
    if "ruff" in mentioned or (folder / "ruff.toml").exists():
        checks["lint"] = [*runner, "ruff", "check"]
    if "mypy" in mentioned or (folder / "mypy.ini").exists():
        checks["typecheck"] = [*runner, "mypy", "."]
    return Commands(checks, setup)


def _rust(folder: Path) -> Commands | None:
    verbs = {"test": "test", "lint": "clippy", "typecheck": "check", "build": "build"}
    checks = {name: ["cargo", verb] for name, verb in verbs.items()}
    return Commands(checks, ["cargo", "fetch"]) if (folder / "Cargo.toml").is_file() else None


def _go(folder: Path) -> Commands | None:
    verbs = {"test": "test", "lint": "vet", "build": "build"}
    checks = {name: ["go", verb, "./..."] for name, verb in verbs.items()}
    return Commands(checks, ["go", "mod", "download"]) if (folder / "go.mod").is_file() else None
