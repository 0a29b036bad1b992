"""A call's arguments: checked for the tool, and made fit for the log."""

from functools import cache
from typing import Any

import msgspec

from eventlog import BlobStore
from gateway.errors import Refusal, listed
from gateway.masking import MIN_SECRET_LENGTH, Masker
from gateway.text import encodable, shorten
from gateway.tools.context import conversation_of
from gateway.tools.definition import Arguments, Tool

_LONG = 1000  # characters; a longer value goes into a blob
_MANY = 20  # arguments; more go into one blob together


def validate(tool: Tool, arguments: dict[str, Any] | None) -> Arguments:
    required = _required(tool.arguments)
    given = {}
    for name, value in (arguments or {}).items():
        if _has_surrogate(value):
            raise Refusal("invalid_argument", f"`{name}` holds half of a surrogate pair.")
        if value is not None or required.get(name, True):
            given[name] = int(value) if isinstance(value, float) and value.is_integer() else value
    try:
        return msgspec.convert(given, tool.arguments)
    except msgspec.ValidationError as error:
        names = listed(name if needed else f"{name}?" for name, needed in required.items())
        problem = str(error).replace("`$.", "`")
        raise Refusal("invalid_argument", f"{problem}. {tool.name} takes: {names}.") from None


def _has_surrogate(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_has_surrogate, value))
    return isinstance(value, str) and encodable(value) != value


@cache
def _required(kind: type[Arguments]) -> dict[str, bool]:
    return {field.name: field.required for field in msgspec.structs.fields(kind)}


def is_small(arguments: Any) -> bool:
    """Say whether `Audit` will neither write a blob nor take long."""
    return arguments is None or (
        isinstance(arguments, dict)
        and len(arguments) <= _MANY
        and all(
            len(key) <= 100 and not isinstance(value, dict | list) and len(str(value)) <= _LONG // 4
            for key, value in arguments.items()
        )
    )


class Audit:
    """This cleans whatever one caller sent, well-formed or not, of secrets and conversation ids."""

    def __init__(self, masker: Masker, blobs: BlobStore, session_id: str | None) -> None:
        self.named_conversation: str | None = None
        self._masker = masker
        self._blobs = blobs
        self._session_ids = [session_id] if session_id else []

    def arguments(self, arguments: Any) -> Any:
        if isinstance(arguments, dict):
            named = arguments.get("session_id")
            if isinstance(named, str) and named:
                self.named_conversation = conversation_of(named)
                self._session_ids.append(named)
        clean = self._clean({} if arguments is None else arguments)
        if isinstance(clean, dict) and len(clean) <= _MANY:
            return {key: self._by_reference(value) for key, value in clean.items()}
        return self._by_reference(clean)

    def label(self, text: str, limit: int = 100) -> str:
        return shorten(self._text(text[:20_000]), limit)

    def _clean(self, value: Any, *, is_session: bool = False) -> Any:
        if isinstance(value, dict):
            return {
                self.label(key): self._clean(
                    item, is_session=is_session or "session" in key.lower()
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._clean(item, is_session=is_session) for item in value]
        if is_session and value is not None:
            return conversation_of(str(value))
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        for session_id in self._session_ids:
            if len(session_id) >= MIN_SECRET_LENGTH:
                text = text.replace(session_id, conversation_of(session_id))
        return self._masker.mask(encodable(text))

    def _by_reference(self, value: Any) -> Any:
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        if len(text) <= _LONG:
            return value
        return {"blob": self._blobs.put(text.encode()), "size": len(text)}
