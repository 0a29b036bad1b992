"""MCP clients that share no code with the gateway."""

import json
from pathlib import Path

import pytest

from tests.outside.support import PACKAGES, installed, program, run
from tests.support.site import TOKEN

pytestmark = pytest.mark.outside


@pytest.mark.parametrize(("transport", "route"), [("http", "/mcp"), ("sse", "/sse")])
def test_the_typescript_sdk_delegates_a_task(site, serve, node, transport, route):
    installed(PACKAGES / "node_modules" / "@modelcontextprotocol" / "sdk")
    gateway = serve()
    script = Path(__file__).with_name("sdk_client.mjs")
    seen = json.loads(run(site, node, script, PACKAGES, transport, gateway.base + route, TOKEN))
    assert seen["tools"] == [tool["name"] for tool in gateway.rpc("tools/list")["result"]["tools"]]
    assert seen["finished"]["structuredContent"]["result"] == "héllo\n"
    assert seen["refused"]["isError"]
    assert json.loads(seen["refused"]["content"][0]["text"])["error"]["code"] == "not_found"


@pytest.mark.parametrize(
    "scenario",
    [
        "server-initialize",
        "ping",
        "tools-list",
        "dns-rebinding-protection",
        "http-header-validation --spec-version 2026-07-28",
    ],
)
def test_the_gateway_passes_a_conformance_scenario(site, serve, node, scenario):
    suite = [node, program("conformance"), "server", "--output-dir", site.root / "results"]
    gateway = serve(auth=["--no-auth"])
    run(site, *suite, "--url", gateway.url, "--scenario", *scenario.split())
    [report] = (site.root / "results").rglob("checks.json")
    checks = json.loads(report.read_bytes())
    assert {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}, checks


def test_claude_code_delegates_a_task(site, serve, claude):
    gateway = serve()
    server = {"type": "http", "url": gateway.url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
    config = json.dumps({"mcpServers": {"gw": server}})

    def call(tool, **arguments):
        prompt = f"MCP gw {tool} {json.dumps(arguments)}"
        said = claude.run("-p", "--allowedTools=mcp__gw", "--mcp-config", config, stdin=prompt)
        assert said.startswith("RESULT: {"), said
        return json.JSONDecoder().raw_decode(said.removeprefix("RESULT: "))[0]

    task = call("create_task", project_id="shop", agent="puppet", prompt="say hello")
    assert call("await_task", task_id=task["task_id"])["result"] == "hello\n"
    calls = [(event["tool"], event["outcome"]) for event in site.events("tool_called")]
    assert calls == [("create_task", "ok"), ("await_task", "ok")]
