"""Telling whether a package manager's settings file may hold a credential. In doubt, it may."""

import re

from gateway.masking import Masker
from gateway.workspace.files.blocklist import fold

LARGEST = 64 << 10

_NAMES = (
    *("/.npmrc", "/.yarnrc", "/.yarnrc.yml", "/pip.conf", "/pip.ini", "/nuget.config"),
    *("/.bundle/config", "/.m2/settings.xml"),
)
_VARIABLE = r"(?:\$\{[\w.]+(?::?-|\?)?\}|%[A-Za-z_]\w+%)"
# These name a credential without holding one, or only look like one.
_HARMLESS = re.compile(
    rf"""
      ^[ \t]*[\w/.:@"-]+[ \t]*[=: ][ \t]*["']?(?:{_VARIABLE}|true|false)["']?[ \t]*$
    | ^[ \t-]*checksum:[ \t]*[0-9a-f]+$
    | <add\ key="\w+"\ value="{_VARIABLE}"\ ?/>
    | <(\w+)>{_VARIABLE}</\1>
    | </?packageSourceCredentials>
    | (?<=://){_VARIABLE}(?::{_VARIABLE})?@
    """,
    re.VERBOSE | re.MULTILINE,
)
_SIGN = re.compile(
    r"""
      auth(?!or(?!i)) | token | pass(?:w|phrase|\b) | pwd | secret | credential | bearer
    | (?:api|private|access|license)[-_]?key | ^\W*(?:key|otp)\s*=
    | ://[^/\s]*@ | ://\S*\?                  # a URL with a user or a query
    | ^BUNDLE_(?!BUILD__|MIRROR__)\S*__       # Bundler keeps a login under its host's name
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16,}|[A-Za-z]{32,}|[0-9a-f]{8}-[0-9a-f]{4}-")


def is_settings_file(path: str) -> bool:
    """Return whether a path names a file that changes how a project installs."""
    return f"/{fold(path)}".endswith(_NAMES)


def may_hold_credential(data: bytes) -> bool:
    """Return False only for short, plain text without any sign of a credential."""
    if len(data) > LARGEST or b"\0" in data:
        return True
    text = data.decode("utf-8-sig", errors="replace").replace("\r", "\n")
    rest = _HARMLESS.sub("", text)
    return bool(Masker().spans(text) or _SIGN.search(rest) or _RANDOM.search(rest))
