"""`prune`: free the space of old blobs."""

import click

from eventlog import unfinished_tail
from gateway.audit.times import parse_time
from gateway.cli.options import Places, with_places, yes_flag
from gateway.cli.terminal import confirm, progress_bar, say
from gateway.errors import Fatal
from gateway.store.prune import prunable, prune
from gateway.store.store import Store
from gateway.workspace.changes.copies import remove


@click.command()
@click.option("--before", type=parse_time, required=True, metavar="DATE", help="Also 30d.")
@yes_flag
@with_places
def command(places: Places, before: str, yes: bool) -> None:
    """Delete old blobs that no open thread needs. Events stay. Stop the gateway first."""
    folder = places.with_log()
    if unfinished_tail(folder.events) and not folder.running_gateway():
        raise Fatal("The log's last line is unfinished. Run `repair` first.")
    with progress_bar("Rebuilding the index") as progress:
        store = Store(folder, progress)
    with store:
        with progress_bar("Reading") as progress:
            sizes = prunable(store, before, progress)
        if not sizes:
            return say(
                "Nothing to prune. The blobs of open threads are kept; close_thread frees them."
            )
        what = f"{len(sizes):,} blobs ({sum(sizes.values()) / 1e6:,.1f} MB)"
        say(f"This deletes {what} from before {before}: outputs, long prompts and patches.")
        confirm(yes)
        prune(store, before, list(sizes))
        if not store.read(lambda index: index.tasks.newest(1, status="running")):
            for snapshots in folder.snapshots.glob("project_*"):  # the next task starts one afresh
                remove(snapshots)
            remove(folder.dependencies)  # open copies keep their own links to the files
    return say(f"Pruned {what}.")
