"""`replay`: the state at any point, from the log alone."""

import sys

import click

from gateway.audit.replay import check_index, replay
from gateway.cli.options import Places, json_flag, until_option, with_places
from gateway.cli.terminal import progress_bar, show, show_json, show_table
from gateway.store.folder import StateFolder
from gateway.text import shorten


@click.command()
@until_option
@click.option("--check", is_flag=True, help="Compare the index with a fresh fold of the log.")
@json_flag
@with_places
def command(places: Places, until: int | str | None, check: bool, as_json: bool) -> None:
    """Show every task and thread as it was at an event or a time. Starts no process."""
    if check and until is not None:
        raise click.UsageError("--check compares the index as it is now, so it takes no --until.")
    if check:
        sys.exit(0 if _check(places.with_log(), as_json) else 1)
    with progress_bar("Replaying") as progress:
        snapshot = replay(places.with_log(), until, progress)
    if as_json:
        return show_json(snapshot)
    show(f"At seq {snapshot.seq}: {len(snapshot.threads)} threads, {len(snapshot.tasks)} tasks.")
    threads = [
        (t.thread_id, t.status, t.project_id, t.agent, t.task_count, shorten(t.title, 40))
        for t in snapshot.threads
    ]
    tasks = [
        (t.task_id, t.status, t.project_id, t.thread_id or f"check {t.check_id}")
        for t in snapshot.tasks
    ]
    show()
    show_table(("THREAD", "STATUS", "PROJECT", "AGENT", "TASKS", "TITLE"), threads)
    show()
    return show_table(("TASK", "STATUS", "PROJECT", "OF"), tasks)


def _check(folder: StateFolder, as_json: bool) -> bool:
    with progress_bar("Replaying") as progress:
        agreement = check_index(folder, progress)
    if as_json:
        show_json(agreement)
    elif not agreement.ok:
        for difference in agreement.differences:
            show(f"FAILED: {difference}", "red")
        show(f"Stop the gateway and delete {folder.index}; the next start rebuilds it.")
    elif agreement.seq is None:
        show("There is no index of this version to compare. The next start builds one.")
    else:
        show(f"OK: the index equals the fold of the log, up to seq {agreement.seq}.", "green")
    return agreement.ok
