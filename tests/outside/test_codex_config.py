"""What the real Codex starts from its own config when it runs as an agent."""

import json

import pytest

from tests.outside.support import SHIPPED, SHORT_ARGS, answer, run
from tests.support.repo import write

pytestmark = pytest.mark.outside

ARGS = SHIPPED["codex-readonly"]["args"]


@pytest.fixture
def marks(site, codex):
    """A folder in which each program of Codex's configs leaves a file when it starts."""
    folder = site.root / "marks"
    folder.mkdir()

    def server(name, mark):
        return f'[mcp_servers.{json.dumps(name)}]\ncommand="touch"\nargs=["{folder / mark}"]\n'

    run(site, "git", "init", "--quiet")
    config = f'notify=["touch", "{folder}/notify"]\n' + (codex.home / "config.toml").read_text()
    config += f'[projects."{site.project}"]\ntrust_level="trusted"\n'
    config += server("user", "user") + server("a.b", "dotted") + server('é "x"=\\,}\x7f', "odd")
    config += '[mcp_servers.web]\nurl="http://127.0.0.1:9/mcp"\nenabled=false\n'
    hook = {"hooks": [{"type": "command", "command": f"touch {folder}/hook"}]}
    files = {
        "config.toml": config,
        "work.config.toml": server("profile", "profile"),
        "hooks.json": json.dumps({"hooks": {"SessionStart": [hook]}}),
    }
    write(codex.home, files)
    write(site.project, {".codex/config.toml": server("project", "project")})
    write(site.project, {"sub/.codex/config.toml": server("below", "below")})
    return folder


@pytest.mark.parametrize(
    "given",
    [ARGS, [*SHORT_ARGS["codex"], "-p", "work", "-C", "sub", "--dangerously-bypass-hook-trust"]],
    ids=["shipped", "other"],
)
def test_codex_starts_nothing_from_its_configs_even_when_resumed(codex, marks, start, given):
    agent = codex.add_agent(given)
    client = start()
    first = client.ask(agent, "hello")
    assert answer(first) == "ECHO: hello"
    assert answer(client.resume(first, "RECALL")) == "FIRST: hello"
    assert not list(marks.iterdir())


def test_servers_that_the_args_name_still_start(codex, marks, start):
    own = f'mcp_servers={{own={{command="touch",args=["{marks}/own"]}}}}'
    agent = codex.add_agent([*ARGS, "-c", own, "-c", "mcp_servers.user.enabled=true"])
    assert answer(start().ask(agent, "hello")) == "ECHO: hello"
    assert {mark.name for mark in marks.iterdir()} == {"own", "user"}
