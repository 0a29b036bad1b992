"""The secrets in a project's dotenv files, which its agents and checks may print by accident."""

import os
from contextlib import suppress
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from gateway.masking import secret_values
from gateway.text import decode
from gateway.workspace.files.blocklist import fold, is_listed

LONG = 10  # a shorter value, such as `postgres`, is too likely to be an ordinary word


def dotenv_secrets(folder: Path) -> list[str]:
    """Return the secret values in the dotenv files at the top of a folder."""
    values = []
    with suppress(OSError):
        for name in os.listdir(folder):
            folded = fold(name)
            if ("env" in folded or ".vars" in folded) and is_listed(folded):
                values += _secrets_in(folder / name)
    return [value for value in values if len(value) >= LONG]


def _secrets_in(path: Path) -> list[str]:
    if not os.path.isfile(path):  # a virtual environment, or a FIFO that would hang
        return []
    try:
        with path.open("rb") as file:
            bindings = parse_stream(StringIO(decode(file.read(1 << 20)), newline=None))
    except OSError:
        return []
    return secret_values((b.key, b.value) for b in bindings if b.key and b.value)
