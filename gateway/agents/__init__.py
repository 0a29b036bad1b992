"""What is particular to each CLI, with no I/O: settings to argv, output to steps and a verdict."""

from gateway.agents.base import Adapter
from gateway.agents.claude import Claude
from gateway.agents.codex import Codex
from gateway.agents.text import PlainText
from gateway.settings import AdapterName

ADAPTERS: dict[AdapterName, type[Adapter]] = {"codex": Codex, "claude": Claude, "text": PlainText}
