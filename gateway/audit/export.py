"""A copy of the log to hand to someone. Every reading command opens it."""

import mmap
import os
import shutil
from pathlib import Path

import eventlog
from gateway.errors import ConfigError
from gateway.store.folder import StateFolder
from gateway.store.private import restrict


def export(folder: StateFolder, target: StateFolder, *, with_blobs: bool) -> tuple[int, int]:
    """Returns how many blobs were copied, and how many were left out for holding the token."""
    if target.root.is_relative_to(folder.root) or (
        target.root.exists() and any(target.root.iterdir())
    ):
        raise ConfigError(
            f"Export to a new or empty folder outside the state folder, not {target.root}."
        )
    target.events.mkdir(parents=True)
    restrict(target.root)
    is_running = folder.running_gateway() is not None
    for path in eventlog.segments(folder.events):
        shutil.copyfile(path, target.events / path.name)
    # A line that was being written is no damage. Any other is evidence, and is copied as it is.
    if is_running and (tail := eventlog.unfinished_tail(target.events)):
        last = eventlog.segments(target.events)[-1]
        os.truncate(last, last.stat().st_size - len(tail))
    if not with_blobs:
        return 0, 0
    token = folder.token().encode() if folder.token_file.exists() else None
    target.blobs.folder.mkdir()
    copied = withheld = 0
    for digest in folder.blobs:
        if token and _holds(folder.blobs.path(digest), token):
            withheld += 1
        else:
            shutil.copyfile(folder.blobs.path(digest), target.blobs.path(digest))
            copied += 1
    return copied, withheld


def _holds(path: Path, token: bytes) -> bool:
    """Raw output is unmasked, and an agent can read the token's file."""
    if path.stat().st_size == 0:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(token) >= 0
