"""The options that commands share."""

import os
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from eventlog import DamagedLog, read_at
from gateway.audit.times import parse_point, parse_time
from gateway.cli.terminal import say
from gateway.errors import Fatal
from gateway.runner.environment import TOKEN_VARIABLES
from gateway.store.folder import StateFolder, checked_token
from gateway.store.index import indexed_position


class Places(Struct, frozen=True):
    config: Path | None
    folder: StateFolder

    def with_log(self) -> StateFolder:
        """The state folder, for a command that reads it."""
        if not self.folder.events.is_dir():
            raise Fatal(f"There is no log in {self.folder.root}. Check --state-dir.")
        if position := indexed_position(self.folder.index):
            try:
                read_at(self.folder.events, position)
            except DamagedLog:
                say(f"Warning: seq {position.seq} has been cut or changed. Run `verify`.", "yellow")
        return self.folder


def with_places(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --config and --state-dir, and passes them as the first argument."""

    @click.option(
        "--config",
        type=click.Path(path_type=Path),
        envvar="AGENTS_MCP_CONFIG",
        show_envvar=True,
        metavar="FILE",
        help="The config file.",
    )
    @click.option(
        "--state-dir",
        type=click.Path(path_type=Path, file_okay=False),
        envvar="AGENTS_MCP_STATE_DIR",
        show_envvar=True,
        metavar="DIR",
        help="The folder with the log.",
    )
    @wraps(command)
    def placed(config: Path | None, state_dir: Path | None, **options: Any) -> None:
        command(Places(config, StateFolder(state_dir)), **options)

    return placed


PORT_VARIABLE = "CHATGPT_BRIDGE_PORT"

port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    envvar=PORT_VARIABLE,
    help="Default: the config's, or 3333. 0 picks a free one.",
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON only.")
yes_flag = click.option("--yes", is_flag=True, help="Don't ask first.")

Receipt = tuple[int, str]


def parse_receipt(text: str) -> Receipt:
    match = re.fullmatch(r"([1-9][0-9]{0,17}):([0-9a-f]{64})", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a receipt: SEQ, a colon and 64 hex digits.")
    return int(match[1]), match[2]


receipts_option = click.option(
    "--receipt",
    "receipts",
    multiple=True,
    type=parse_receipt,
    metavar="SEQ:HASH",
    help="A receipt kept elsewhere, which shows a cut tail or a rewritten chain. Repeatable.",
)


since_option = click.option(
    "--since", type=parse_time, metavar="TIME", help="Such as 2h, 3d, 14:30 or 2026-12-25."
)
until_option = click.option(
    "--until", type=parse_point, metavar="SEQ|TIME", help="The last event or moment to include."
)


def given_token(flag: str | None) -> str | None:
    sources = [("--token", flag), *((name, os.environ.get(name)) for name in TOKEN_VARIABLES)]
    return next(
        (checked_token(value, source) for source, value in sources if value is not None), None
    )
