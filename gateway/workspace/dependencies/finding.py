"""Which dependencies a project has installed, and whether they make its `setup` needless."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gateway.workspace.checks import scripts_of

NODE = "node_modules"
MANIFESTS = {
    "node": ("package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),
    "python": (
        *("pyproject.toml", "setup.py", "setup.cfg"),
        *("requirements.txt", "uv.lock", "poetry.lock"),
    ),
}

_INSTALLERS = {
    "node": re.compile(r"(?:(?:npm|pnpm|yarn|bun) (?:install|ci|i)|yarn)(?: -\S+)*"),
    "python": re.compile(
        r"(?:uv sync|poetry install|(?:uv |python\S* -m )?pip\S* install)(?: .*)?"
    ),
}
_RUNS_A_DEPENDENCY = re.compile(r"(?:(?:npm|pnpm|yarn|bun) (?:run|exec)|npx|bunx|uv run) .*")
# An install runs these scripts and hooks too, and they may build files that a copy lacks.
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_BUILDS_NOTHING = re.compile(
    r"(?:npx )?(?:husky|lefthook|simple-git-hooks|patch-package|only-allow)[\w ./-]*"
)
_PYTHON_BUILD = re.compile(
    rb"\.hooks\b|build-hook|setuptools[-_]scm|maturin|scikit.build|meson|cython|ext.modules"
    rb"|cmdclass|tool\.poetry\.build|pdm.build",
    re.IGNORECASE,
)


def is_environment(folder: Path) -> bool:
    """Say whether a folder is a Python virtual environment."""
    return os.path.isfile(folder / "pyvenv.cfg")


def installed_in(root: Path, files: Iterable[str], project: str = "") -> list[str]:
    """Return the `node_modules` and virtual environments that lie beside a folder's manifests.

    Those at the top and in its subfolder `project` count without one.
    """
    manifests = {name for names in MANIFESTS.values() for name in names}
    parts = (file.rpartition("/") for file in files)
    folders = {"", project, *(folder for folder, _, name in parts if name in manifests)}
    found: list[str] = []
    for folder in sorted(folders):
        if not any(f"{folder}/".startswith(f"{other}/") for other in found):
            with suppress(OSError), os.scandir(root / folder) as entries:
                found += sorted(
                    posixpath.join(folder, entry.name)
                    for entry in entries
                    if entry.is_dir() and (entry.name == NODE or is_environment(Path(entry)))
                )
    return found


def kind_of(dependencies: str) -> str:
    return "node" if posixpath.basename(dependencies) == NODE else "python"


def folders_of(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder of a copy with its files' names, but none in `.git` or a dependency."""
    for parent, folders, files in os.walk(root):
        if "pyvenv.cfg" in files:
            folders.clear()
        else:
            folders[:] = [name for name in folders if name not in (".git", NODE)]
            yield Path(parent), files


def installer_kind(setup: Sequence[str]) -> str | None:
    """Return `node` or `python` if `setup` is a plain install, and otherwise None."""
    line = _command_line(setup)
    return next((kind for kind, form in _INSTALLERS.items() if form.fullmatch(line)), None)


def replaces_setup(setup: Sequence[str], root: Path, dependencies: Sequence[str]) -> bool:
    """Say whether `setup` does nothing but install what the project has installed already."""
    kind = installer_kind(setup)
    is_installed = kind in {kind_of(each) for each in dependencies if "/" not in each}
    return is_installed and not any(_builds(kind, *folder) for folder in folders_of(root))


def needs_dependencies(setup: Sequence[str], dependencies: Sequence[str]) -> bool:
    """Say whether `setup` runs something that must have been installed before it."""
    program = os.path.normpath(setup[0]).replace(os.sep, "/")
    is_inside = any(program.startswith(f"{path}/") for path in dependencies)
    return is_inside or _RUNS_A_DEPENDENCY.fullmatch(_command_line(setup)) is not None


def _command_line(setup: Sequence[str]) -> str:
    program = re.sub(r"(?i)\.(?:exe|cmd)$", "", os.path.basename(setup[0]))
    return " ".join((program, *setup[1:]))


def _builds(kind: str | None, folder: Path, files: list[str]) -> bool:
    """Say whether installing the package in a folder may write files into it."""
    if kind == "node":
        scripts = scripts_of(folder) if "package.json" in files else {}
        run = (scripts[name] for name in _INSTALL_SCRIPTS if name in scripts)
        return not all(map(_BUILDS_NOTHING.fullmatch, run))
    manifests = (folder / name for name in ("pyproject.toml", "setup.py") if name in files)
    return any(path.is_file() and _PYTHON_BUILD.search(path.read_bytes()) for path in manifests)


def changed_manifests(project: Path, copy: Path, dependencies: Iterable[str]) -> list[str]:
    """Return the manifests that differ between a copy and the project that it shares from."""

    def content(path: Path) -> bytes | None:
        return path.read_bytes() if path.is_file() and not path.is_symlink() else None

    beside = (
        posixpath.join(posixpath.dirname(each), name)
        for each in dependencies
        for name in MANIFESTS[kind_of(each)]
    )
    return [
        path for path in dict.fromkeys(beside) if content(project / path) != content(copy / path)
    ]
