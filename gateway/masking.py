"""Hiding secrets in text. Only the unmistakable is touched, and line breaks stay where they are.

Three things are masked: values known to be secret, tokens in a provider's own format, and the
base64 body of a private-key block.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

MASK = "[masked]"
MIN_SECRET_LENGTH = 8  # a shorter value would match ordinary words
KEY_BYTES = 16_384  # more than the block of an 8,192-bit RSA key

_SECRET_NAME = re.compile(
    r"KEY(?![A-Z]{2})|TOKEN(?!I[SZ])|SECRET|PASS(?:W|PHRASE|\b|_)|_PWD|CREDENTIAL|AUTH(?!ORS?(?:\b|_))|DSN",
    re.IGNORECASE,
)
_PLAIN_ENDINGS = ("_FILE", "_PATH", "_SOCK", "_URL", "_URI", "_HOST", "_DOMAIN", "_PROVIDER")
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")

# Each pattern opens with a literal, which lets the regex engine skip ahead to it.
_TOKENS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"sk-(?:(?:ant|proj|svcacct|admin|or-v1)-[\w-]{20,}|[A-Za-z0-9]{32,})",  # OpenAI, Anthropic
        r"sk_(?:live|test)_[A-Za-z0-9]{20,}",  # Stripe
        r"rk_live_[A-Za-z0-9]{20,}",
        r"gh[pousr]_[A-Za-z0-9]{36,}",  # GitHub
        r"github_pat_\w{40,}",
        r"glpat-[\w-]{20,}",  # GitLab
        r"xox[abeprs]-[0-9]+-[A-Za-z0-9-]{10,}",  # Slack
        r"A(?:[KS]IA[A-Z0-9]{16}\b|Iza[\w-]{35})",  # AWS, Google
        r"npm_[A-Za-z0-9]{36}",
        r"pypi-AgE[\w-]{50,}",
        r"hf_[A-Za-z0-9]{34,}",
    )
]
_KEY_BEGIN = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_SIGNS = (*_TOKENS, _KEY_BEGIN, re.compile(r"\\u0000"))
_KEY_MARKER = re.compile(r"-----(BEGIN|END)")
# An escaped line break comes first, so that its `n` doesn't join the next run.
_RUN = re.compile(r"\\+[nr]|(?<![^\n])\++|([A-Za-z0-9+/]+=*)")
_LIKE_BASE64 = re.compile(r"[A-Za-z0-9+/]{32}|^\W*[A-Za-z0-9+/]{8,}=*\W*$", re.MULTILINE)
_BODY_LINE = 32  # the shortest run that is taken for a full line of a key
_GAP = 300  # room between the lines of a key, for headers, quotes and line numbers

Span = tuple[int, int]
Fingerprint = tuple[str, int, str]  # a secret's first characters, its length, and its hash


def secret_values(variables: Iterable[tuple[str, str]]) -> list[str]:
    """Return the values of variables with secret-sounding names, and passwords inside URLs."""
    values = []
    for name, value in variables:
        if _SECRET_NAME.search(name) and not name.upper().endswith(_PLAIN_ENDINGS):
            values.append(value)
        values += _URL_PASSWORD.findall(value)
    return values


def key_material(text: str) -> set[str]:
    """Return the lines of each private key in `text`, to mask excerpts that lack its header."""
    return {text[start:end] for start, end in _key_spans(text)}


def may_be_key_material(text: str) -> bool:
    """Return whether an excerpt is worth comparing with the `key_material` of its file."""
    return "PRIVATE KEY" in text or _LIKE_BASE64.search(text) is not None


class Masker:
    """Masks the given secret values, providers' tokens and private keys."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        lines = {line.strip() for value in values for line in value.splitlines()}
        long = {line for line in lines if len(line) >= MIN_SECRET_LENGTH}
        # Agents print JSON, where a secret may appear escaped.
        self._values = long | {json.dumps(line, ensure_ascii=False)[1:-1] for line in long}
        self._fingerprints: set[Fingerprint] = set()

    def also(self, values: Iterable[str]) -> "Masker":
        """Return a masker that masks these values as well."""
        wider = Masker(values)
        wider._values |= self._values
        wider._fingerprints = set(self._fingerprints)
        return wider

    def fingerprints(self) -> list[Fingerprint]:
        """Return enough of each value for another masker to recognise it, but not to learn it."""
        return sorted(map(_fingerprint, self._values))

    def recognise(self, fingerprints: Iterable[Fingerprint]) -> None:
        """From now on, also mask the values that have these fingerprints."""
        self._fingerprints |= set(fingerprints) - set(self.fingerprints())

    def mask(self, text: str) -> str:
        return _blank(text, self.spans(text))

    def mask_json(self, value: Any) -> Any:
        """Mask every string in decoded JSON."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, dict):
            return {self.mask(key): self.mask_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_json(item) for item in value]
        return value

    def may_find(self, json_text: str) -> bool:
        """Check encoded JSON quickly, and return False if `mask_json` would change nothing."""
        has_value = self._fingerprints or any(value in json_text for value in self._values)
        return bool(has_value) or any(pattern.search(json_text) for pattern in _SIGNS)

    def spans(self, text: str) -> list[Span]:
        """Return the start and end of each secret, in order. Spans may overlap."""
        if len(text) < MIN_SECRET_LENGTH:
            return []
        found = self._find(text)
        if "\0" in text:  # UTF-16, as some Windows programs print it
            for odd in (0, 1):
                found += [
                    (2 * start + odd, 2 * end + odd) for start, end in self._find(text[odd::2])
                ]
        return sorted(found)

    def _find(self, text: str) -> list[Span]:
        found = [*_key_spans(text), *_token_spans(text)]
        for value in self._values:
            start = text.find(value)
            while start >= 0:
                found.append((start, start + len(value)))
                start = text.find(value, start + len(value))
        for known in self._fingerprints:
            opening, length, _ = known
            starts = (match.start() for match in re.finditer(f"(?={re.escape(opening)})", text))
            found += [
                (at, at + length) for at in starts if _fingerprint(text[at : at + length]) == known
            ]
        return found


def _fingerprint(value: str) -> Fingerprint:
    return value[:3], len(value), sha256(value.encode(errors="replace")).hexdigest()


class StreamMasker:
    """Masks bytes that arrive in pieces, holding back what may be the start of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held = ""

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        """Take the next piece, and return the masked bytes that are ready."""
        text = self._held + self._decoder.decode(data, final)
        spans = self._masker.spans(text)
        cut = len(text) if final else _safe_cut(text, spans)
        self._held = text[cut:]
        done = _blank(text[:cut], [span for span in spans if span[0] < cut])
        return done.encode("utf-8", "surrogateescape")

    def over(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Mask a whole stream, reading it only as far as the caller does."""
        batch = bytearray()
        for line in lines:
            batch += line
            if len(batch) > 2 * KEY_BYTES:
                yield self.feed(bytes(batch))
                batch.clear()
        yield self.feed(bytes(batch), final=True)


def _safe_cut(text: str, spans: list[Span]) -> int:
    """Return how much of a stream's text can be masked without seeing what follows."""
    cut = max(text.rfind("\n") + 1, len(text) - KEY_BYTES)
    begin = _KEY_BEGIN.match(text, max(text.rfind("-----BEGIN", 0, cut), 0))
    if begin and cut - KEY_BYTES < begin.start() and text.find("-----END", begin.end(), cut) < 0:
        cut = min(cut, begin.start())
    for start, end in reversed(spans):
        if start < cut < end:
            # A "token" longer than any real one is cut after all, or memory would grow with it.
            cut = start if end - start <= KEY_BYTES else end
    return cut


def _token_spans(text: str) -> Iterator[Span]:
    for pattern in _TOKENS:
        for match in pattern.finditer(text):
            before = text[max(match.start() - 2, 0) : match.start()]
            starts_a_word = not before[-1:].isalnum() or before in ("\\n", "\\r", "\\t")
            coloured = before[-1:] == "m" and not before[0].isalpha()
            token = match[0]
            # Words joined by dashes, like a CSS class `sk-admin-...`, are no token.
            if (starts_a_word or coloured) and not re.fullmatch(
                r"(?:[a-z]{1,14}[-_])+[a-z]{1,14}", token
            ):
                yield match.span()


def _key_spans(text: str) -> Iterator[Span]:
    for begin in _KEY_BEGIN.finditer(text):
        reached, limit = begin.end(), begin.end() + KEY_BYTES
        marker = _KEY_MARKER.search(text, reached, limit)
        is_closed = marker is not None and marker[1] == "END"
        for run in _RUN.finditer(text, reached, marker.start() if marker else limit):
            if run.start() - reached > _GAP:
                break
            piece = run[1] or ""
            follows_body = reached > begin.end() and run.start() - reached < 80
            is_last_line = follows_body and len(piece) >= 4 and (is_closed or piece.endswith("="))
            if is_last_line or _is_body_line(piece):
                yield run.span()
                reached = run.end()


def _is_body_line(run: str) -> bool:
    """Return whether a run of base64 characters looks like a line of a key.

    A long camel-case name does not: it has no digit, and few capitals.
    """
    is_name = run.isalpha() and sum(map(str.isupper, run)) * 4 < len(run)
    return len(run) >= _BODY_LINE and not is_name


def _blank(text: str, spans: list[Span]) -> str:
    pieces, done = [], 0
    for start, end in spans:
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])
