"""What a child process may see of the gateway's environment: an allowlist."""

import os
from collections.abc import Iterable, Mapping

_ALLOWED = frozenset(
    """
    HOME PATH TMPDIR USER LOGNAME SHELL LANG LANGUAGE LC_ALL LC_CTYPE TZ
    XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_STATE_HOME

    PATHEXT COMSPEC SYSTEMROOT WINDIR SYSTEMDRIVE USERNAME USERDOMAIN USERPROFILE HOMEDRIVE HOMEPATH
    PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 PROGRAMDATA LOCALAPPDATA APPDATA TEMP TMP
    PROCESSOR_ARCHITECTURE NUMBER_OF_PROCESSORS
    """.split()  # noqa: SIM905
)
# Those that a shell's profile sets, and that a service would otherwise lack.
PROFILE_VARIABLES = frozenset(
    """
    JAVA_HOME GOPATH GOROOT CARGO_HOME RUSTUP_HOME DOTNET_ROOT ANDROID_HOME PYENV_ROOT NVM_DIR
    PNPM_HOME VOLTA_HOME

    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
    """.split()  # noqa: SIM905
)
TOKEN_VARIABLES = ("AGENTS_MCP_TOKEN", "CHATGPT_BRIDGE_TOKEN")
MARK_VARIABLE = "AGENTS_MCP_TASK_ID"  # set for every task, to know its descendants by


def child_environment(
    extra_names: Iterable[str] = (),
    fixed: Mapping[str, str] | None = None,
    tokens: Iterable[str] = (),
) -> dict[str, str]:
    """Return a child's environment: the allowlist, `extra_names` and `fixed`, but no `tokens`."""
    wanted = _ALLOWED | PROFILE_VARIABLES | {name.upper() for name in extra_names}
    fixed = fixed or {}
    replaced = {name.upper() for name in fixed}
    inherited = {
        name: value for name, value in os.environ.items() if name.upper() in wanted - replaced
    }
    withheld = {form for token in tokens for form in (token, f"Bearer {token}")}
    return {
        name: value
        for name, value in {**inherited, **fixed}.items()
        if name.upper() not in TOKEN_VARIABLES and value not in withheld
    }
