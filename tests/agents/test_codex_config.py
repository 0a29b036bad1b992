import sys

import pytest

from gateway.agents.codex_config import CodexCommand
from gateway.settings import DEFAULT_AGENTS, Agent, Settings
from gateway.setup.findings import in_settings
from tests.support.local import open_local

SHIPPED = DEFAULT_AGENTS["codex-readonly"].args


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        (("-c", "mcp_servers.docs.enabled=true"), "'docs'"),
        (('--config=mcp_servers={"a.b"={command="x"}}',), "'a.b'"),
        (("-cnotify=['x']",), "notify"),
        (("--enable", "hooks"), "hooks"),
        (("-c", "features={plugins=true}"), "plugins"),
        (("--trust",), "--trust"),
        (("-c", "mcp_servers.docs.enabled=false", "--disable=apps", "-c", "notify=[]"), None),
    ],
)
def test_args_that_start_programs_outside_the_sandbox_are_warned_about(extra, named):
    agent = Agent("codex", command=sys.executable, args=(*SHIPPED, *extra))
    found = [finding.message for finding in in_settings(Settings(agents={"a": agent}))]
    assert [named in message for message in found] == ([True] if named else [])


def test_a_wrapper_that_hides_exec_is_warned_about():
    [(weakness, _)] = CodexCommand(("wrapper", *SHIPPED[1:])).weaknesses()
    assert "MCP servers" in weakness


def test_only_windows_needs_its_sandbox_named():
    assert not list(CodexCommand(SHIPPED).weaknesses(windows=True))
    assert not list(CodexCommand(SHIPPED[:7]).weaknesses(windows=False))
    [(weakness, _)] = CodexCommand(SHIPPED[:7]).weaknesses(windows=True)
    assert "windows.sandbox" in weakness


def test_a_wrapper_keeps_its_own_exec_and_may_print_a_banner():
    command = CodexCommand(("docker", "exec", "box", "codex", "exec", "-p", "exec", "-"))
    assert command.listing()[:6] == ("docker", "exec", "box", "codex", "-p", "exec")
    confined = command.confined(b'[box] starting\n[{"name": "docs"}]\n')
    assert confined[-1] == 'mcp_servers={"docs"={enabled=false}}'


@pytest.mark.parametrize("listing", ["sys.exit(3)", "print('hello')", "print('[{}]')"])
async def test_codex_is_not_started_unless_its_servers_are_listed(site, listing):
    script = site.root / "codex.py"
    script.write_text(f"import sys\n{listing} if 'list' in sys.argv else open('ran', 'w')")
    command = [sys.executable, str(script)]
    site.settings["agents"]["codex"] = {"adapter": "codex", "command": command, "args": ["exec"]}
    async with open_local(site) as local:
        task = await local.do("hello", "codex")
    assert task["status"] == "failed"
    assert "MCP servers could not be switched off" in task["error"]["message"]
    assert not (site.project / "ran").exists()
