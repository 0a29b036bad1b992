"""The sandbox for macOS and Windows: `codex sandbox`, which needs no login and runs no model."""

import os
from functools import cached_property

from gateway.runner.client import Launch
from gateway.runner.programs import ProgramError, resolve
from gateway.runner.sandbox.layout import Layout

_PROFILE = "gateway_check"


class Codex:
    name = "codex sandbox"
    fix = (
        "Install or update Codex (`npm install -g @openai/codex`); it needs no login. On Windows, "
        "start `codex` once and let it set up its elevated sandbox, or run the gateway in WSL 2."
    )

    @cached_property
    def _program(self) -> tuple[str, ...]:
        try:
            return resolve(["codex"], os.environ)
        except ProgramError:
            raise ProgramError("codex is not on the gateway's PATH.") from None

    def wrap(self, launch: Launch, layout: Layout) -> Launch:
        raise ProgramError("It is not supported yet.")
