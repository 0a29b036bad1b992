"""The failures that reach a person or a model. Each message says what to do next."""

import errno
from collections.abc import Iterable
from typing import Literal

RefusalCode = Literal[
    "invalid_argument", "not_found", "denied", "conflict", "limit", "unavailable", "internal"
]


class Refusal(Exception):
    """A tool call that can't be served."""

    def __init__(self, code: RefusalCode, message: str) -> None:
        super().__init__(message)
        self.code: RefusalCode = code
        self.message = message


class Fatal(Exception):
    """A command that can't go on. Shown without a traceback."""

    exit_code = 1


class ConfigError(Fatal):
    """Bad usage or a bad config."""

    exit_code = 2


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "(none)"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
