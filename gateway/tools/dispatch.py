"""The one door: every tool call is validated, run, masked, bounded and recorded here."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from hashlib import sha256
from typing import Any

import msgspec
import trio
from msgspec import Struct

from gateway.actors.runtime import Runtime
from gateway.actors.supervisor import Supervisor
from gateway.domain.events import ToolCalled
from gateway.errors import Refusal, listed
from gateway.store.journal import JournalFailed
from gateway.text import encodable, shorten
from gateway.tools.arguments import Audit, is_small, validate
from gateway.tools.context import RESULT_LIMIT, Call, Tool, new_id

logger = logging.getLogger(__name__)

CALL_LIMIT_S = 60
CHATGPT_CALL_LIMIT_S = 50  # it gives up at about 60 s, tunnel included


async def _no_progress(message: str) -> None:
    pass


class Caller(Struct, frozen=True):
    session_id: str | None = None  # ChatGPT's `_meta["openai/session"]`
    client: str | None = None
    report_progress: Callable[[str], Awaitable[None]] = _no_progress


class Answer(Struct):
    outcome: str
    text: str = ""
    structured: dict[str, Any] | None = None
    message: str | None = None
    receipt: str = ""


class Dispatcher:
    def __init__(
        self, runtime: Runtime, supervisor: Supervisor, tools: Iterable[Tool], *, read_only: bool
    ) -> None:
        self._runtime = runtime
        self._supervisor = supervisor
        self._known = {tool.name: tool for tool in tools}
        self.tools = {
            name: tool for name, tool in self._known.items() if tool.read_only or not read_only
        }

    async def call(
        self, name: str, arguments: Any, caller: Caller, malformed: str | None = None
    ) -> Answer:
        """Raises JournalFailed rather than answer a call that it couldn't record.

        `malformed` says why the protocol has already rejected the call, which is only recorded.
        """
        began = trio.current_time()
        limit = CHATGPT_CALL_LIMIT_S if caller.session_id else CALL_LIMIT_S

        async def report_progress(message: str) -> None:
            await caller.report_progress(self._runtime.masker.mask(message))

        call = Call(
            self._runtime,
            self._supervisor,
            new_id("call"),
            caller.session_id,
            self._runtime.masker.also([caller.session_id or ""]),
            began + limit - 1,
            report_progress,
        )
        answer = Answer("cancelled")
        try:
            if malformed:
                answer = self._refuse(Refusal("invalid_argument", malformed))
            else:
                answer = await self._serve(call, name, arguments)
        finally:
            with trio.CancelScope(shield=True):
                await self._record(call, name, arguments, caller, answer, began)
        return answer

    async def _serve(self, call: Call, name: str, arguments: Any) -> Answer:
        try:
            tool = self._find(name)
            with trio.move_on_at(call.deadline + 0.5):
                result = await tool.run(call, validate(tool, arguments))
                return self._accept(result)
            raise Refusal("limit", "This took too long. Narrow the request, or try again.")
        except Refusal as refusal:
            return self._refuse(refusal)
        except JournalFailed:
            raise
        except Exception:
            logger.exception("The tool %s failed", name)
            return self._refuse(Refusal("internal", "The gateway failed. See its console."))

    def _find(self, name: str) -> Tool:
        if name in self.tools:
            return self.tools[name]
        if name in self._known:
            message = f"The gateway is read-only, so {name} is off. Only its owner can change that."
            raise Refusal("denied", message)
        raise Refusal("not_found", f"There is no such tool. Use one of: {listed(self.tools)}.")

    def _accept(self, result: Struct) -> Answer:
        text = msgspec.json.encode(result).decode()
        structured = msgspec.json.decode(text)
        if self._runtime.masker.may_find(text):
            structured = self._runtime.masker.mask_json(structured)
            text = msgspec.json.encode(structured).decode()
        if len(text) > RESULT_LIMIT:
            raise Refusal("limit", "The result is too large. Ask for less.")
        return Answer("ok", text, structured)

    def _refuse(self, refusal: Refusal) -> Answer:
        message = shorten(self._runtime.masker.mask(encodable(refusal.message[:20_000])), 4000)
        text = msgspec.json.encode({"error": {"code": refusal.code, "message": message}}).decode()
        return Answer(refusal.code, text, message=message)

    async def _record(
        self, call: Call, name: str, arguments: Any, caller: Caller, answer: Answer, began: float
    ) -> None:
        runtime = self._runtime
        sent = answer.text.encode()
        audit = Audit(runtime.masker, runtime.folder.blobs, caller.session_id)
        if is_small(arguments):
            kept = audit.arguments(arguments)
        else:
            kept = await runtime.journal.keep(lambda: audit.arguments(arguments))

        def named(key: str) -> str | None:
            value = kept.get(key) if isinstance(kept, dict) else None
            return value if isinstance(value, str) else None

        event = ToolCalled(
            call_id=call.call_id,
            tool=audit.label(name),
            arguments=kept,
            outcome=answer.outcome,
            message=answer.message and audit.label(answer.message, 300),
            conversation=audit.named_conversation or call.conversation,
            client=caller.client and audit.label(caller.client),
            duration_ms=round((trio.current_time() - began) * 1000, 1),
            result_size=len(sent),
            result_sha256=sha256(sent).hexdigest(),
            files=tuple(dict.fromkeys(call.files)) if answer.outcome == "ok" else (),
            project_id=call.project_id or named("project_id"),
            thread_id=call.thread_id or named("thread_id"),
            task_id=call.task_id or named("task_id"),
        )
        answer.receipt = (await runtime.journal.commit(event)).receipt
