"""`stop`: stop the gateway and its tasks, also those that a crashed one left."""

from contextlib import suppress

import click
import trio

from gateway import config
from gateway.cli.options import Places, with_places
from gateway.cli.terminal import progress_bar, say
from gateway.errors import ConfigError
from gateway.server.core import Options, open_core
from gateway.server.stopping import stop_gateway
from gateway.settings import Settings
from gateway.store.store import Store


@click.command()
@click.option(
    "--keep-tasks", is_flag=True, help="Let running tasks go on. The next start picks them up."
)
@with_places
def command(places: Places, keep_tasks: bool) -> None:
    """Stop the gateway and interrupt its running tasks, also those that a crashed one left.

    Queued tasks stay queued for the next start.
    """
    folder = places.folder
    if address := folder.running_gateway():
        stop_gateway(folder, address, keep_tasks=keep_tasks)
        say("Stopped the gateway." + " Its running tasks go on." * keep_tasks)
    else:
        say(f"No gateway is running on {folder.root}.")
    if keep_tasks or not folder.events.is_dir():
        return
    with progress_bar("Rebuilding the index") as progress:
        store = Store(folder, progress)
    with store:
        unfinished = store.read(lambda index: index.tasks.unfinished())
        if running := sum(task.status == "running" for task in unfinished):
            trio.run(_end_tasks, store, _any_config(places))
            say(
                f"Tasks that an earlier gateway had left running, and that are now over: {running}."
            )
        if queued := store.read(lambda index: index.tasks.unfinished()):
            say(f"Tasks that stay queued for the next start: {len(queued)}.")


def _any_config(places: Places) -> config.Config:
    """Return the config, which recording a task's changes needs. A bad one must not stop this."""
    with suppress(ConfigError):
        return config.load(places.config)
    return config.Config(Settings())


async def _end_tasks(store: Store, loaded: config.Config) -> None:
    """Attach to the tasks as a start would, and stop at once, so that each gets its true end."""
    stop = trio.Event()
    stop.set()
    async with open_core(store, Options(loaded, lambda: loaded, None, False), (), stop):
        pass
