"""Which config applies, and the rules that span its keys."""

import os
import re
from hashlib import sha256
from pathlib import Path

import platformdirs
from msgspec import Struct
from msgspec.structs import replace

from gateway import NAME
from gateway.config.document import Document
from gateway.errors import ConfigError, listed
from gateway.settings import DEFAULT_AGENTS, Agent, Project, Settings
from gateway.text import decode, encodable

# It becomes part of a tool's name.
MAILBOX_NAME = re.compile(r"[A-Za-z0-9_-]{1,48}")


class Config(Struct, frozen=True):
    settings: Settings
    path: Path | None = None  # None when there is no file
    sha256: str | None = None


def user_config_path() -> Path:
    return platformdirs.user_config_path(NAME, appauthor=False, roaming=True) / "projects.yaml"


def find(explicit: Path | None) -> Path | None:
    """Never looks in the current folder: a cloned repository must not be able to define agents."""
    if explicit is not None:
        return Path(os.path.abspath(explicit.expanduser()))
    if user_config_path().is_file():
        return user_config_path()
    checkout = Path(__file__).resolve().parents[2]
    shipped = checkout / "config" / "projects.yaml"
    return shipped if shipped.is_file() and (checkout / "pyproject.toml").is_file() else None


def load(explicit: Path | None) -> Config:
    """The config file, or else the current folder as the one project."""
    path = find(explicit)
    if path is None:
        return Config(_current_folder())
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: can't read the config: {error.strerror}.") from None
    return Config(parse(decode(data), path), path, sha256(data).hexdigest())


def parse(text: str, path: Path) -> Settings:
    document = Document(text, path)
    settings = document.read(Settings)
    if not document.has("agents"):
        settings = replace(settings, agents=DEFAULT_AGENTS)
    for name, project in settings.projects.items():
        for agent in project.agents or ():
            if agent not in settings.agents:
                problem = f"there is no agent {agent!r}. Use one of: {listed(settings.agents)}"
                raise document.mistake(("projects", name, "agents"), problem)
    for name, defined in settings.agents.items():
        if defined.adapter == "text" and not defined.command:
            problem = "a text agent needs a program. Add `command: PROGRAM`"
            raise document.mistake(("agents", name), problem)
    for name in settings.mailboxes:
        if not MAILBOX_NAME.fullmatch(name):
            problem = "use up to 48 letters, digits, - and _, since tools are named after it"
            raise document.mistake(("mailboxes", name), problem)
    agents = {name: _anchored(agent, path.parent) for name, agent in settings.agents.items()}
    return replace(settings, agents=agents)


def is_too_wide(folder: Path) -> bool:
    """Whether a folder is a drive's root, the home folder, or holds the home folder."""
    return folder == folder.parent or Path.home().resolve().is_relative_to(folder)


def _anchored(agent: Agent, base: Path) -> Agent:
    """Tie a relative command to the config's folder, so that no project can supply it."""
    if not agent.command:
        return agent
    program, *rest = (agent.command,) if isinstance(agent.command, str) else agent.command
    if os.path.dirname(program):
        program = os.path.abspath(base / os.path.expanduser(program))
    return replace(agent, command=(program, *rest))


def _current_folder() -> Settings:
    folder = Path.cwd().resolve()
    if is_too_wide(folder):
        raise ConfigError(
            f"There is no config, and {folder} is too wide to offer as a project. "
            f"Start in a project's folder, or run `{NAME} init PATH`."
        )
    project = Project(folder, "The folder that the gateway was started in")
    return Settings({encodable(folder.name): project}, DEFAULT_AGENTS)
