"""A limit on running tasks that starts them strictly in the order they were queued."""

import trio


class Lane:
    """A task joins, waits for its turn, says when it has started, and leaves.

    Tasks are known by the seq of their `task_queued` event. Only one is starting at a time, so
    that their `task_started` events keep the order too.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._waiting: dict[int, trio.Event] = {}
        self._admitted: set[int] = set()
        self._starting: int | None = None

    def join(self, seq: int) -> trio.Event:
        """Returns the event that is set when it is this task's turn."""
        turn = self._waiting[seq] = trio.Event()
        self._admit()
        return turn

    def started(self, seq: int) -> None:
        if self._starting == seq:
            self._starting = None
        self._admit()

    def leave(self, seq: int) -> None:
        self._waiting.pop(seq, None)
        self._admitted.discard(seq)
        self.started(seq)

    def _admit(self) -> None:
        if self._waiting and self._starting is None and len(self._admitted) < self._size:
            self._starting = min(self._waiting)
            self._admitted.add(self._starting)
            self._waiting.pop(self._starting).set()
