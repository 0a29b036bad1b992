"""From the config to the program and the environment that an agent or a check gets."""

import os
from collections.abc import Iterable

from gateway.agents import ADAPTERS
from gateway.runner.client import Launch
from gateway.runner.environment import child_environment
from gateway.runner.programs import ProgramError, resolve
from gateway.settings import Agent
from gateway.workspace.checks import CHECK_VARIABLES


def agent_environment(agent: Agent, tokens: Iterable[str] = ()) -> dict[str, str]:
    adapter = ADAPTERS[agent.adapter]
    names = (*adapter.passed_env, *agent.pass_env)
    return child_environment(names, {**agent.env, **adapter.forced_env}, tokens)


def agent_problem(agent: Agent) -> str | None:
    """Return why a task couldn't start this agent, or None if it could. This blocks."""
    try:
        resolve(agent.argv, agent_environment(agent))
    except ProgramError as error:
        return str(error)
    return None


def project_command(
    argv: tuple[str, ...], cwd: str, timeout_s: float, tokens: Iterable[str] = ()
) -> Launch:
    """Prepare one of the project's own commands, which gets no provider's key. This blocks.

    A relative program, such as `./gradlew`, starts at `cwd`.
    """
    if not os.path.isdir(cwd):
        raise ProgramError(f"The folder {cwd} does not exist.")
    program, *arguments = argv
    if os.path.dirname(program):
        program = os.path.normpath(os.path.join(cwd, os.path.expanduser(program)))
    env = child_environment(fixed=CHECK_VARIABLES, tokens=tokens)
    return Launch(resolve([program, *arguments], env), cwd, env, timeout_s)
