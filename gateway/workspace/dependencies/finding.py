"""Which dependencies a project has installed, and whether they make its `setup` needless."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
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
# An install runs these scripts too, and they may build files that a copy lacks.
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_BUILDS_NOTHING = re.compile(
    r"(?:npx )?(?:husky|lefthook|simple-git-hooks|patch-package|only-allow)[\w ./-]*"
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


def replaces_setup(setup: Sequence[str], root: Path, dependencies: Sequence[str]) -> bool:
    """Say whether `setup` does nothing but install what the project has installed already."""
    program = re.sub(r"(?i)\.(?:exe|cmd)$", "", os.path.basename(setup[0]))
    line = " ".join((program, *setup[1:]))
    kinds = {kind_of(each) for each in dependencies if "/" not in each}
    scripts = scripts_of(root) if _INSTALLERS["node"].fullmatch(line) else {}
    builds = any(
        not _BUILDS_NOTHING.fullmatch(scripts[name]) for name in _INSTALL_SCRIPTS if name in scripts
    )
    return not builds and any(_INSTALLERS[kind].fullmatch(line) for kind in kinds)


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
