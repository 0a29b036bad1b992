"""Times as people type them."""

import re
from datetime import UTC, date, datetime, timedelta

from eventlog import timestamp

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(text: str) -> str:
    """A span ago, a date, a time of today, or both. Local, unless it names a zone."""
    text = text.strip()
    try:
        if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.lower()):
            return timestamp(datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: float(span[1])}))
        if re.match(r"\d\d?:", text):
            text = f"{date.today()}T{'0' * (text[1] == ':')}{text}"
        return timestamp(datetime.fromisoformat(text.upper()))
    except (ValueError, OverflowError, OSError):
        examples = "2h, 3d, 14:30, 2026-12-25 or 2026-12-25T14:30Z"
        raise ValueError(f"{text!r} is not a time. Write it like {examples}.") from None


def parse_point(text: str) -> int | str:
    """A seq, or a time. A date alone means the end of that day."""
    text = text.strip()
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    return parse_time(f"{text}T23:59:59.999999" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text)
