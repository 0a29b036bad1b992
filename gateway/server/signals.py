"""Waiting to be told to stop, in the same way on every system."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import trio

# Windows has no SIGTERM to wait for; Ctrl-Break and a closing console arrive as SIGBREAK.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


@contextmanager
def stop_requests() -> Iterator[trio.Event]:
    """An event that Ctrl-C and its relatives set."""
    stop, token = trio.Event(), trio.lowlevel.current_trio_token()
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    previous = {
        number: signal.signal(number, lambda *_: token.run_sync_soon(stop.set))
        for number in numbers
        # Under nohup, a hang-up is meant to be ignored.
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
