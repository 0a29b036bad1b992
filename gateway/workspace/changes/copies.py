"""A private copy of a project, as its user sees it.

It has a repository of its own, and is no linked worktree: that would share the history, from which
`git show HEAD:.env` prints a file that was left out, and its branches and stashes would outlive it.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from gateway.errors import Refusal
from gateway.workspace.changes.snapshots import TIMEOUT_S, files_in, literal_pattern, nul_separated
from gateway.workspace.dependencies.finding import installed_in
from gateway.workspace.files import paths
from gateway.workspace.files.handles import is_real
from gateway.workspace.files.policy import Policy
from gateway.workspace.git.command import Git
from gateway.workspace.git.repository import git_for_files

_IDENTITY = {"user.name": "agents-mcp-gateway", "user.email": "gateway@localhost"}


def make_copy(
    project: Policy, target: Path, extras: Iterable[str], checkpoint: Callable[[], None]
) -> tuple[list[str], list[str]]:
    """Copy a project's allowed files and `extras`. `checkpoint` raises to give up.

    Return the allowed files, and the project's folders of dependencies, which are not among them.
    """
    with git_for_files(project.root) as git:
        wanted = [path for path in files_in(git, "--cached") if not project.blocks(path)]
    dependencies = installed_in(project.root, wanted)
    wanted = [path for path in wanted if not is_under(path, dependencies)]
    target.mkdir(parents=True)
    extras = [paths.clean(extra) for extra in extras]
    copied = []
    for path in wanted:
        checkpoint()
        with suppress(Refusal):  # deleted, special, or a link that leads out
            _copy_file(project, path, target / path)
            copied.append(path)
    files = [path for path in copied if not is_under(path, extras)]
    _commit(target, files, [*extras, *dependencies])
    for extra in extras:
        _copy_extra(project.root / extra, target / extra)
    return files, dependencies


def is_under(path: str, folders: Iterable[str]) -> bool:
    """Return whether a path is at or below one of the folders, in any letter case."""
    return any(f"{path.casefold()}/".startswith(f"{folder.casefold()}/") for folder in folders)


def remove(folder: Path) -> None:
    """Delete a folder, including what is read-only in it. No link is followed."""
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        folder.chmod(0o700)
        for parent, folders, files in os.walk(folder):
            # Only Windows needs a file writable to delete it, and it may be a hard link.
            for name in (*folders, *(files if os.name == "nt" else ())):
                path = Path(parent, name)
                if is_real(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)


def _copy_file(project: Policy, path: str, target: Path) -> None:
    source = project.root / path
    if source.is_symlink():
        real = project.follow(path, is_file=not source.is_dir())
        link = os.readlink(source)
        if os.path.isabs(link):  # it would lead back into the project
            link = os.path.relpath(project.root / real, source.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(link, source.is_dir())
    elif project.follow(path) == path:
        with project.open(path) as original:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as copy:
                shutil.copyfileobj(original, copy)
            status = os.fstat(original.fileno())
        target.chmod(stat.S_IMODE(status.st_mode) & 0o777)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_extra(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    elif source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)


def _commit(folder: Path, files: list[str], extras: list[str]) -> None:
    """Give the copy a repository with one commit, for the agent's use.

    The gateway never runs git with this `.git` again, since the agent can change its config.
    """
    git = Git(
        folder,
        {**_IDENTITY, "commit.gpgSign": "false", "core.safecrlf": "false"},
        timeout_s=TIMEOUT_S,
    )
    git.run("init", "--quiet", "--template=", "--initial-branch=main")
    (folder / ".git" / "info").mkdir(exist_ok=True)
    excluded = "".join(f"/{literal_pattern(extra)}\n" for extra in extras)
    (folder / ".git" / "info" / "exclude").write_bytes(excluded.encode())
    git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=nul_separated(files))
    git.run("commit", "--quiet", "--allow-empty", "--message=The project, as it was copied")
