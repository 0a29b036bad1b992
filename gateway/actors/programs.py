"""From the config to the program and the environment that an agent gets."""

from collections.abc import Iterable

from gateway.agents import ADAPTERS
from gateway.runner.environment import child_environment
from gateway.runner.programs import ProgramError, resolve
from gateway.settings import Agent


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


def agent_command(agent: Agent, env: dict[str, str], cwd: str) -> tuple[str, ...]:
    """Return the command to give to the agent's adapter, for a run in `cwd`. This blocks."""
    return agent.argv
