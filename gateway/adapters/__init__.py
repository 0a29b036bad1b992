"""What is particular to each CLI, with no I/O: settings to argv, output to steps and a verdict."""

from gateway.adapters.base import Adapter
from gateway.adapters.claude import Claude
from gateway.adapters.codex import Codex
from gateway.adapters.text import PlainText
from gateway.settings import AdapterName

ADAPTERS: dict[AdapterName, type[Adapter]] = {"codex": Codex, "claude": Claude, "text": PlainText}
