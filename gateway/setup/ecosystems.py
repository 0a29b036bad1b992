"""The `checks` and `setup` that suit a project, going by the files at its root."""

import os
import re
from pathlib import Path

from msgspec import Struct

from gateway.settings import Project
from gateway.text import decode
from gateway.workspace.checks import checks_of, package_manager
from gateway.workspace.targets import PLACEHOLDER

_PYTHON_FILES = (
    "pyproject.toml",
    "setup.py",
    "pytest.ini",
    "setup.cfg",
    "tox.ini",
    "requirements.txt",
    "requirements-dev.txt",
)


class Commands(Struct):
    checks: dict[str, list[str]] = {}
    setup: list[str] = []


def commands_for(folder: Path) -> Commands:
    """Suggest a project's commands. If it has several languages, the first to offer one wins."""
    found = Commands()
    for each in filter(None, (detect(folder) for detect in (_node, _python, _rust, _go))):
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
    if "test" in checks:  # only npm needs to be told where its own arguments end
        checks["test"] += [*["--"] * (manager == "npm"), PLACEHOLDER]
    is_locked = manager == "npm" and (folder / "package-lock.json").exists()
    return Commands(checks, [manager, "ci" if is_locked else "install"])


def _python(folder: Path) -> Commands | None:
    files = [folder / name for name in _PYTHON_FILES if (folder / name).is_file()]
    if not files:
        return None
    program, fallback = (
        ("Scripts/python.exe", "python") if os.name == "nt" else ("bin/python", "python3")
    )
    venvs = (folder / name / program for name in (".venv", "venv"))
    runner, setup = (
        [
            next(
                (path.relative_to(folder).as_posix() for path in venvs if path.exists()), fallback
            ),
            "-m",
        ],
        [],
    )
    for lock_file, tool, verb in (("poetry.lock", "poetry", "install"), ("uv.lock", "uv", "sync")):
        if (folder / lock_file).exists():
            runner, setup = [tool, "run"], [tool, verb]
    words = set(re.findall(r"\w+", " ".join(decode(file.read_bytes()) for file in files)))

    def uses(tool: str, *signs: str) -> bool:
        return tool in words or any((folder / sign).exists() for sign in signs)

    checks = {}
    if (folder / "manage.py").exists() and not uses("pytest"):
        checks["test"] = [
            *([*runner, "python"] if setup else runner[:1]),
            "manage.py",
            "test",
            PLACEHOLDER,
        ]
    elif uses("pytest", "conftest.py", "tests", "test"):
        # A `src` layout can be imported only once it is installed, and it may not be.
        needs_path = (folder / "src").is_dir() and not setup and "pythonpath" not in words
        checks["test"] = [*runner, "pytest", *["-o", "pythonpath=src"] * needs_path, PLACEHOLDER]
    if uses("ruff", "ruff.toml", ".ruff.toml"):
        checks["lint"] = [*runner, "ruff", "check"]
    if uses("mypy", "mypy.ini"):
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
