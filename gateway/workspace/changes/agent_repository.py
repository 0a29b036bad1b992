"""Giving a new copy a repository with one commit, for the agent's use. This blocks.

It is no linked worktree and borrows nothing: from the project's history or snapshots, git could
print a file that was left out. It gets links to cached packs that hold only its own files.
The gateway never runs git with this `.git` again, since the agent can change its config.
"""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from gateway.workspace.changes import packs
from gateway.workspace.changes.snapshots import TIMEOUT_S, Snapshots, literal_pattern, nul_separated
from gateway.workspace.git.command import Git

_IDENTITY = {"user.name": "agents-mcp-gateway", "user.email": "gateway@localhost"}
_AS_ON_DISK = b"* -text -filter -ident -working-tree-encoding\n"
_IN_ONE_PACK = 1000  # a changed file costs the next copy its pack
_MOST_SMALL_PACKS = 30
_UNTOUCHED_NS = 10**18  # a cached pack's time, which any write to it changes

_locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def make_repository(
    snapshots: Snapshots,
    ids: Mapping[str, str],
    left_out: list[str],
    excluded: list[str],
    caches: Path,
    checkpoint: Callable[[], None],
) -> None:
    """Commit the recorded files, whose `ids` are given, except `left_out`.

    The repository ignores those, and the `excluded` paths.
    """
    assert snapshots.project, "only a copy has a project"
    git = Git(snapshots.git.cwd, _IDENTITY, timeout_s=TIMEOUT_S)
    git.run("init", "--quiet", "--template=", "--initial-branch=main", "--object-format=sha1")
    git_dir = git.cwd / ".git"
    (git_dir / "info").mkdir(exist_ok=True)
    rules = "".join(f"/{literal_pattern(path)}\n" for path in (*left_out, *excluded))
    (git_dir / "info" / "exclude").write_bytes(os.fsencode(rules))
    (git_dir / "info" / "attributes").write_bytes(_AS_ON_DISK)
    shutil.copy2(snapshots.git_dir / "index", git_dir / "index")
    source = snapshots.git.using(GIT_INDEX_FILE=str(git_dir / "index"))
    if left_out:
        source.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(left_out))
    tree = source.line("write-tree")
    with source.stream("ls-tree", "-r", "-d", "-z", tree) as output:
        trees = [tree, *(field[12:52] for field in output.fields())]
    absent = set(left_out)
    blobs = [id_ for path, id_ in ids.items() if path not in absent]
    cache = caches / snapshots.project.git_dir.name
    with _locks[cache]:
        for index in _packs_of(source, [blobs, trees], cache, checkpoint):
            for file in (index.with_suffix(".pack"), index):
                _link(file, git_dir / "objects" / "pack" / file.name)
    commit = git.line("commit-tree", "--no-gpg-sign", "-m", "The project, as it was copied", tree)
    git.run("update-ref", "HEAD", commit)


def _packs_of(
    git: Git, groups: list[list[str]], cache: Path, checkpoint: Callable[[], None]
) -> list[Path]:
    """Make the cache hold packs of exactly these objects, and return their indexes."""
    missing = {id_ for group in groups for id_ in group}
    found = list(cache.glob("pack-*.idx"))
    has_room = len(found) <= len(missing) // _IN_ONE_PACK + _MOST_SMALL_PACKS
    kept = []
    for index in found:
        held = packs.ids_in(index) if _is_untouched(index) else []
        if held and (has_room or len(held) == _IN_ONE_PACK) and missing.issuperset(held):
            missing.difference_update(held)
            kept.append(index)
        else:
            packs.delete_pack(index)
    for group in groups:
        wanted = [id_ for id_ in dict.fromkeys(group) if id_ in missing]
        for start in range(0, len(wanted), _IN_ONE_PACK):
            checkpoint()
            index = packs.write_pack(git, wanted[start : start + _IN_ONE_PACK], cache, "--window=0")
            for file in (index.with_suffix(".pack"), index):
                os.utime(file, ns=(_UNTOUCHED_NS, _UNTOUCHED_NS))
            kept.append(index)
    return kept


def _is_untouched(index: Path) -> bool:
    with suppress(OSError):
        files = (index, index.with_suffix(".pack"))
        return all(file.stat().st_mtime_ns == _UNTOUCHED_NS for file in files)
    return False


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # this file system has no hard links
        shutil.copyfile(source, target)
