"""The options that commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from gateway.errors import Fatal
from gateway.store.folder import StateFolder


class Places(Struct, frozen=True):
    config: Path | None
    folder: StateFolder

    def with_log(self) -> StateFolder:
        """The state folder, for a command that reads it."""
        if not self.folder.events.is_dir():
            raise Fatal(f"There is no log in {self.folder.root}. Check --state-dir.")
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


json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON only.")
