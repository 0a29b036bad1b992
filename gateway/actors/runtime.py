"""What every actor and tool works with."""

import threading
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from gateway.agents import ADAPTERS
from gateway.config import Config
from gateway.domain.events import TaskQueued
from gateway.masking import Masker, secret_values
from gateway.runner.environment import child_environment
from gateway.runner.programs import ProgramError, resolve
from gateway.settings import Agent
from gateway.store.journal import Journal
from gateway.workspace.changes.snapshots import Snapshots
from gateway.workspace.files import paths
from gateway.workspace.files.policy import Policy
from gateway.workspace.files.secrets import dotenv_secrets

MAX_WAITING_CALLS = 256


class Runtime:
    def __init__(self, config: Config, journal: Journal, tokens: tuple[str, ...]) -> None:
        self.config = config
        self.settings = config.settings
        self.journal = journal
        self.folder = journal.folder
        self.tokens = tokens
        passed = (agent_environment(agent, tokens) for agent in self.settings.agents.values())
        self.masker = Masker([*tokens, *(v for env in passed for v in secret_values(env.items()))])
        self.waiting_calls = trio.CapacityLimiter(MAX_WAITING_CALLS)
        self.project_work = trio.CapacityLimiter(8)  # threads for the project tools
        self._protected = [
            self.folder.root,
            self.folder.copies,
            *([config.path] if config.path else []),
        ]
        self._policies: dict[str, Policy] = {}
        self._snapshots: dict[Path, Snapshots] = {}
        self._in_use: WeakValueDictionary[Path, Snapshots] = WeakValueDictionary()
        self._lock = threading.Lock()
        self.applying = trio.Lock()  # one apply at a time, since projects can overlap

    def policy(self, project_id: str, folder: Path) -> Policy:
        """The project's policy, for its own folder or for a copy. Blocks."""
        project = self.settings.project(project_id)
        if folder != project.path:
            return Policy(folder, project, self._protected)
        if project_id not in self._policies:
            self._policies[project_id] = Policy(folder, project, self._protected)
        return self._policies[project_id]

    def snapshots(self, project_id: str, folder: Path) -> Snapshots:
        """Of a project's folder or a copy. All who use one at the same time share its lock."""
        project = self.settings.project(project_id)
        is_copy = folder.parent == self.folder.copies
        name = folder.name if is_copy else f"project_{sha256(bytes(folder)).hexdigest()[:16]}"
        own = [
            p.relative_to(folder).as_posix()
            for p in (self.folder.root, self.folder.copies)
            if p.is_relative_to(folder)
        ]
        never = map(paths.clean, project.copy_files) if is_copy else own
        with self._lock:
            found = self._in_use.setdefault(
                folder, Snapshots(self.folder.snapshots / name, folder, never)
            )
            if not is_copy:
                self._snapshots[folder] = found  # there are few, and each remembers its last tree
        return found

    def output_masker(self, request: TaskQueued) -> Masker:
        """For what a task prints, which may be the project's own secrets. Blocks."""
        return self.masker.also(dotenv_secrets(Path(request.project_path)))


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
