"""Doing part of a long job on files in a second process. Everything here blocks.

Such a job is many short system calls. Two threads gain almost nothing on it, since they hand
Python's lock back and forth at each one.
"""

import os
import pickle
import select
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, Self, TypeVar

from gateway.runner.environment import child_environment

Result = TypeVar("Result")


class SecondProcess(Generic[Result]):
    """Calls one function many times, each time with a checkpoint as its last argument.

    The function's module may import the standard library alone. The process starts at the first
    `hand_over`, and ends with the block or with the gateway.
    """

    def __init__(self, function: Callable[..., Result], checkpoint: Callable[[], None]) -> None:
        self._function, self._checkpoint = function, checkpoint
        self._results: list[Result] = []
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()

    def do_here(self, *arguments: object) -> None:
        """Make a call in this process, once the second has all that was handed over."""
        self._send(b"", flush=True)
        self._results.append(self._function(*arguments, self._checkpoint))

    def hand_over(self, *arguments: object) -> None:
        """Have the second process make a call. Windows, which can't poll a pipe, makes it here."""
        if os.name == "nt":
            self.do_here(*arguments)
            return
        if self._process is None:
            main = str(Path(__file__).with_name("second_main.py"))
            options = ("-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}")
            self._process = subprocess.Popen(
                [sys.executable, *options, main, str(os.getpid())],
                env=child_environment(["LD_LIBRARY_PATH"]),
                bufsize=1 << 14,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of the reach of Ctrl+C
            )
        self._send(pickle.dumps((self._function, arguments)), flush=False)

    def results(self) -> list[Result]:
        """Wait for every call, and return the results in no set order, or raise its OSError."""
        if self._process is None or self._process.stdout is None:
            return self._results
        self._send(pickle.dumps(None), flush=True)
        while not select.select([self._process.stdout], [], [], 0.1)[0]:
            self._checkpoint()
        data = self._process.stdout.read()
        if code := self._process.wait():
            raise OSError(f"The process that helps to copy files ended with exit code {code}.")
        outcome: list[Result] | OSError = pickle.loads(data)
        if isinstance(outcome, OSError):
            raise outcome
        return self._results + outcome

    def _send(self, data: bytes, *, flush: bool) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):  # `results` says why it has ended
                self._process.stdin.write(data)
                if flush:
                    self._process.stdin.flush()
