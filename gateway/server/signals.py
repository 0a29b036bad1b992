"""Waiting to be told to stop, in the same way on every system."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import trio

# Windows has no SIGTERM to wait for; Ctrl-Break and a closing console arrive as SIGBREAK.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


@contextmanager
def stop_requests() -> Iterator[trio.Event]:
    """Yield an event that is set by Ctrl-C or another signal to stop."""
    stop, watching = trio.Event(), trio.CancelScope()
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    # Under nohup, a hang-up is meant to be ignored.
    numbers = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]

    async def watch() -> None:
        with watching, trio.open_signal_receiver(*numbers) as received:
            async for _ in received:
                stop.set()

    trio.lowlevel.spawn_system_task(watch)
    try:
        yield stop
    finally:
        watching.cancel()
