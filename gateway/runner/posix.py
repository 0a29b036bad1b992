"""A process tree on Linux and macOS.

Agents start their commands in new sessions, and a command can outlive its parent, so neither the
process group nor the parent links find them all. A process belongs to the tree if any of these
holds: it is in the root's session; it descends from a member; it inherited the task's mark.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from hashlib import sha256
from typing import Any

import psutil

from gateway.runner.environment import MARK_VARIABLE

assert sys.platform != "win32"

SPAWN_OPTIONS: dict[str, Any] = {"start_new_session": True}

_GONE_OR_FOREIGN = (psutil.Error, OSError)


class Tree:
    """Make it just before the root starts. Every method blocks."""

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id
        # The mark is a variable. On Linux it is also the value of a resource limit that the
        # kernel no longer uses, which a child inherits even when its environment is emptied.
        self._limit_mark = int.from_bytes(sha256(task_id.encode()).digest()[:7]) | 1 << 60
        self._session: int | None = None
        self._members: dict[int, psutil.Process] = {}
        self._older = set(psutil.pids())

    @classmethod
    def left_behind(cls, task_id: str, root: psutil.Process | None) -> "Tree":
        """The tree of a gateway that died."""
        tree = cls(task_id)
        tree._older = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
        if root:
            tree._session, tree._members = root.pid, {root.pid: root}
        return tree

    def adopt(self, pid: int) -> None:
        self._session = pid
        with suppress(*_GONE_OR_FOREIGN, ValueError):  # a hard limit may be below the mark
            self._members[pid] = root = psutil.Process(pid)
            if sys.platform == "linux":
                _, hard = root.rlimit(psutil.RLIMIT_LOCKS)
                root.rlimit(psutil.RLIMIT_LOCKS, (self._limit_mark, hard))

    def survey(self) -> list[psutil.Process]:
        """The living members. Call it now and then, to meet children while their parents live."""
        pids = set(psutil.pids())
        self._older &= pids
        self._members = {pid: known for pid, known in self._members.items() if _is_alive(known)}
        for pid in sorted(pids - self._older - self._members.keys()):
            with suppress(*_GONE_OR_FOREIGN):
                process = psutil.Process(pid)
                if self._belongs(process) and _is_alive(process):
                    self._members[pid] = process
        return list(self._members.values())

    def end(self, grace_s: float) -> None:
        """Ask first, because the CLIs then clean up after themselves; then kill."""
        began = time.monotonic()
        asked: set[psutil.Process] = set()
        while (members := self.survey()) and (waited := time.monotonic() - began) < grace_s + 10:
            for member in members:
                with suppress(*_GONE_OR_FOREIGN):
                    if waited >= grace_s:
                        member.kill()
                    elif member not in asked:
                        member.send_signal(signal.SIGTERM)
            asked.update(members)
            time.sleep(0.02)

    def _belongs(self, process: psutil.Process) -> bool:
        if os.getsid(process.pid) == self._session or process.ppid() in self._members:
            return True
        if sys.platform == "linux" and process.rlimit(psutil.RLIMIT_LOCKS)[0] == self._limit_mark:
            return True
        return process.environ().get(MARK_VARIABLE) == self._task_id


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
