"""What every actor and tool works with."""

from collections.abc import Iterable

from gateway.adapters import ADAPTERS
from gateway.config import Config
from gateway.masking import Masker, secret_values
from gateway.process.environment import child_environment
from gateway.process.programs import ProgramError, resolve
from gateway.settings import Agent
from gateway.store.journal import Journal


class Runtime:
    def __init__(self, config: Config, journal: Journal, tokens: tuple[str, ...]) -> None:
        self.config = config
        self.settings = config.settings
        self.journal = journal
        self.folder = journal.folder
        self.tokens = tokens
        passed = (agent_environment(agent, tokens) for agent in self.settings.agents.values())
        self.masker = Masker([*tokens, *(v for env in passed for v in secret_values(env.items()))])


def agent_environment(agent: Agent, tokens: Iterable[str] = ()) -> dict[str, str]:
    adapter = ADAPTERS[agent.adapter]
    names = (*adapter.passed_env, *agent.pass_env)
    return child_environment(names, {**agent.env, **adapter.forced_env}, tokens)


def agent_problem(agent: Agent) -> str | None:
    """Why a task couldn't start this agent, if it couldn't. Blocks."""
    try:
        resolve(agent.argv, agent_environment(agent))
    except ProgramError as error:
        return str(error)
    return None
