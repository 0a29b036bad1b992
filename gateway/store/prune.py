"""Freeing the space of old blobs. Events are never deleted, so the chain still verifies."""

from datetime import datetime
from functools import partial

from gateway.domain import events as ev
from gateway.domain.tags import blobs_of
from gateway.store.index import Index
from gateway.store.log import Progress, recorded
from gateway.store.store import Store

_IN_ONE_EVENT = 1000


def prunable(store: Store, before: str, progress: Progress) -> dict[str, int]:
    """Return the size of each blob that no newer event, open thread or unfinished task needs."""
    folder = store.folder
    old: set[str] = set()
    needed: set[str] = set()
    for entry, event in recorded(folder, None, progress):
        if digests := blobs_of(event):
            is_needed = entry.at >= before or store.read(partial(_is_live, event))
            (needed if is_needed else old).update(digests)
    moment = datetime.fromisoformat(before).timestamp()
    found = {
        digest: folder.blobs.path(digest).stat() for digest in folder.blobs if digest not in needed
    }
    # A blob that no event names, such as a refused task's prompt, has only its file's age.
    return {
        d: status.st_size for d, status in found.items() if d in old or status.st_mtime < moment
    }


def prune(store: Store, before: str, digests: list[str]) -> None:
    """Delete blobs. Each is recorded first, so that none is gone without the log saying why."""
    for start in range(0, len(digests), _IN_ONE_EVENT):
        batch = tuple(digests[start : start + _IN_ONE_EVENT])
        store.commit([ev.BlobsPruned(before, batch)])
        for digest in batch:
            store.folder.blobs.path(digest).unlink()


def _is_live(event: ev.Event, index: Index) -> bool:
    state = index.state_of(event)
    is_open = state.thread is not None and state.thread.status == "open"
    return is_open or bool(state.unfinished)
