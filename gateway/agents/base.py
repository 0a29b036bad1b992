"""What the adapters share. An adapter object stands for one run of one CLI."""

import re
from abc import ABC, abstractmethod
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from gateway.domain.values import ErrorCode, StepKind, TaskError, Usage
from gateway.settings import Agent

# Bounded, so that no figure an agent prints can overflow a sum or a column.
Count = Annotated[int, Meta(ge=0, le=10**15)]
Cost = Annotated[float, Meta(ge=0, le=10**9)]

# Checked before a session id goes into argv. Codex takes any other form for a new session's name.
SESSION_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_RATE_LIMITED = r"\b429\b|(?:rate|usage).?limit|hit your .{0,20}limit|too many requests|quota"
_AUTH = r"\b40[13]\b|unauthori[sz]ed|authenticat|not logged in|api.?key|/login|sign in again"
_FAILURES: list[tuple[ErrorCode, str]] = [
    ("session_lost", r"no rollout found|no conversation found"),
    ("rate_limited", _RATE_LIMITED),
    ("auth", _AUTH),
]


class Session(Struct, frozen=True):
    """A provider session to go on with, and its running total at the end of the last task."""

    id: str
    total: Usage | None = None


class Report(Struct, frozen=True):
    """A step, before it is masked and shortened."""

    kind: StepKind
    text: str
    paths: tuple[str, ...] = ()


class Verdict(Struct, frozen=True):
    error: TaskError | None = None
    result: str | None = None
    usage: Usage = Usage()
    session_total: Usage | None = None
    never_began: bool = False  # the session to resume was only ever a name; start a real one


class Adapter(ABC):
    passed_env: ClassVar[tuple[str, ...]] = ()  # the provider's variables
    forced_env: ClassVar[dict[str, str]] = {}
    login_status: ClassVar[tuple[str, ...]] = ()  # arguments that fail when it is logged out
    login: ClassVar[str] = ""
    login_env: ClassVar[tuple[str, ...]] = ()  # the keys that it takes in place of a login
    prints_json: ClassVar[bool] = True  # if not, all of stdout is the result

    def __init__(self, agent: Agent, resumed: Session | None, new_id: str) -> None:
        """`new_id` is a fresh UUID, for a CLI that lets its caller name a new session."""
        self.agent = agent
        self.resumed = resumed
        self.new_id = new_id
        self.session_id = resumed.id if resumed else None
        self.done = False  # the CLI has said its last word, whether or not it exits
        self.missed_line = False  # one was too long to read, and no answer has come since
        self.lost = False  # the CLI answered from another session than the one asked for

    @abstractmethod
    def argv(self) -> tuple[str, ...]:
        """All configured args go on every turn: no CLI keeps its permissions across a resume."""

    def stdin(self, prompt: str) -> str:
        return prompt

    def read(self, line: bytes) -> list[Report]:
        """Take in one line of stdout. Anything unknown or malformed is passed over."""
        return []

    @abstractmethod
    def verdict(self, exit_code: int | None, stderr: str) -> Verdict:
        """`exit_code` is None if the gateway ended the process. `stderr` is only its end."""

    @staticmethod
    def weaknesses(args: tuple[str, ...]) -> list[tuple[str, str]]:
        """How these args are weaker than they look, each with its fix."""
        return []


def failure(words: str, exit_code: int | None) -> TaskError:
    """Sort a failure by the provider's words, and keep them."""
    words = words.strip() or f"The agent ended with exit code {exit_code} and gave no result."
    for code, pattern in _FAILURES:
        if re.search(pattern, words, re.IGNORECASE):
            return TaskError(code, words)
    return TaskError("agent_error", words)
