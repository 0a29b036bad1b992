"""Preparing one of a project's own commands: a check, or `setup`."""

import os
from collections.abc import Iterable

from gateway.runner.client import Launch
from gateway.runner.environment import child_environment
from gateway.runner.programs import ProgramError, resolve
from gateway.workspace.checks import CHECK_VARIABLES
from gateway.workspace.dependencies.redirecting import Redirection


def project_command(
    argv: tuple[str, ...],
    cwd: str,
    timeout_s: float,
    tokens: Iterable[str] = (),
    redirection: Redirection | None = None,
) -> Launch:
    """Prepare one of the project's own commands, which gets no provider's key. This blocks.

    A relative program, such as `./gradlew`, starts at `cwd`. A check in a copy has a redirection.
    """
    if not os.path.isdir(cwd):
        raise ProgramError(f"The folder {cwd} does not exist.")
    program, *arguments = argv
    if os.path.dirname(program):
        program = os.path.normpath(os.path.join(cwd, os.path.expanduser(program)))
    env = child_environment(fixed=CHECK_VARIABLES, tokens=tokens)
    if redirection:
        return redirection.apply(Launch((program, *arguments), cwd, env, timeout_s))
    return Launch(resolve([program, *arguments], env), cwd, env, timeout_s)
