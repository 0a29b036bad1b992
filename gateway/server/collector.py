"""Keeping Python's garbage collector out of the way of calls."""

import gc


def settle() -> None:
    """Tune the garbage collector once start-up is over.

    Untuned, collections take a quarter of a busy server's time.
    """
    gc.freeze()  # what start-up made is there to stay, so no pass need walk it
    gc.set_threshold(20_000, 2, 2)  # more objects than dozens of calls in flight hold
