"""What can be wrong with a log."""

from pathlib import Path


class LogError(Exception):
    """The base of this package's errors."""


class LogLocked(LogError):
    """Raised when another writer has the log open."""


class DamagedLog(LogError):
    """Raised when the log was changed or cut. It names the first place where that shows."""

    def __init__(self, file: Path, line: int, seq: int, reason: str) -> None:
        super().__init__(f"{file}, line {line}, seq {seq}: {reason}")
        self.file = file
        self.line = line
        self.seq = seq
        self.reason = reason
