import json
import socket
import sys

import pytest

from gateway import config
from gateway.settings import DEFAULT_AGENTS, Agent
from gateway.setup import doctor as checkup
from gateway.setup import probe
from gateway.store.folder import StateFolder
from tests.support.repo import contents, needs_git
from tests.support.site import WINDOWS, is_alive


def cli(code):
    return [sys.executable, "-c", f"import sys, os, time; {code}"]


def doctor(site):
    """The exit code, and what is not ok."""
    site.write_config()
    result = site.run("doctor", "--json")
    troubles = [check for check in json.loads(result.stdout)["checks"] if check["status"] != "ok"]
    assert all(check["fix"] for check in troubles)
    return result.returncode, "\n".join(
        f"{c['status']} {c['check']}: {c['message']}" for c in troubles if c["check"] != "disk"
    )


@needs_git
def test_a_sound_set_up_passes_and_a_running_gateway_is_called(site, serve):
    site.settings["server"] = {"port": 0}
    assert doctor(site) == (0, "")
    assert not site.state.exists()
    serve()
    before = contents(site.state / "events")
    report = site.run("doctor").stdout
    assert "answers over MCP" in report
    assert "MB used" in report
    assert contents(site.state / "events") == before
    other = site.root / "other.yaml"
    other.write_bytes(site.config.read_bytes() + b"limits: {running_tasks: 1}\n")
    assert "It runs with another config" in site.run("doctor", "--config", other).stdout


def test_each_fault_is_named_with_its_fix(site, serve):
    serve().stop()
    [segment] = (site.state / "events").iterdir()
    segment.write_bytes(segment.read_bytes()[:-9])
    site.state.chmod(0o755)
    site.settings["projects"] |= {"gone": {"path": "nowhere"}, "wide": {"path": "~"}}
    logged_out = cli("print('cli 1.0'); sys.exit('status' in sys.argv)")
    site.settings["agents"] |= {
        "absent": {
            "adapter": "codex",
            "command": "absent-cli",
            "args": list(DEFAULT_AGENTS["codex-readonly"].args),
        },
        "weak": {"adapter": "claude", "command": logged_out, "args": ["-p"]},
    }
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site.settings["server"] = {"port": taken.getsockname()[1]}
        code, troubles = doctor(site)
    assert code == 1
    expected = [
        "failed project gone",
        "warning project wide",
        "failed agent absent",
        "failed log",
        "failed port",
    ]
    expected += [
        "warning agent weak",
        "failed agent weak: cli 1.0",
        *([] if WINDOWS else ["Others can read"]),
    ]
    assert [line for line in expected if line not in troubles] == []


def test_a_bad_config_is_a_finding(site):
    site.settings["projcts"] = {}
    assert doctor(site)[1].startswith("failed config")


async def test_a_cli_that_hangs_is_found_and_ended(site, monkeypatch):
    monkeypatch.setattr(probe, "PATIENCE_S", 3)
    hang = cli(f"open({str(site.project / 'pid')!r}, 'w').write(str(os.getpid())); time.sleep(99)")
    finding = await probe.probe("slow", Agent("codex", command=tuple(hang)))
    assert "hangs" in finding.message
    assert not any(map(is_alive, site.notes("pid")))


@pytest.mark.parametrize(("env", "status"), [({}, "failed"), ({"MY_API_KEY": "dummy"}, "ok")])
async def test_a_key_stands_in_for_a_login(env, status):
    agent = Agent("codex", command=tuple(cli("sys.exit('status' in sys.argv)")), env=env)
    assert (await probe.probe("codex", agent)).status == status


@pytest.mark.parametrize(
    ("name", "status"), [("OPENAI_API_KEY", "failed"), ("CODEX_API_KEY", "ok")]
)
async def test_codex_takes_only_its_own_key_in_place_of_a_login(monkeypatch, name, status):
    monkeypatch.delenv("CODEX_API_KEY", raising=False)
    monkeypatch.setenv(name, "dummy")
    agent = Agent("codex", command=tuple(cli("sys.exit('status' in sys.argv)")))
    assert (await probe.probe("codex", agent)).status == status


def test_a_blank_token_a_stale_header_and_a_missing_check_program_are_found(site):
    site.write_config()
    site.run("connect", "chatgpt")
    site.settings["projects"]["shop"]["checks"] = {"test": ["absent-runner"]}
    (site.state / "token").write_text("a-new-token")
    troubles = doctor(site)[1]
    assert "authorization holds another token" in troubles
    assert "Its test can't start" in troubles
    (site.state / "token").write_text("")
    assert "failed token" in doctor(site)[1]


def test_a_gateway_with_no_config_is_checked_from_any_folder(site, serve, monkeypatch):
    serve(
        "--messages-dir", str(site.project), "--agent-name", "bob", env={"AGENTS_MCP_CONFIG": None}
    )
    monkeypatch.setattr(config, "find", lambda _: None)  # as when installed
    monkeypatch.setattr(checkup, "DEFAULT_AGENTS", {})
    monkeypatch.chdir(site.home)
    findings = checkup.examine(None, StateFolder(site.state), None, lambda: None)
    assert [f.status for f in findings if f.check in ("config", "gateway")] == ["ok", "ok"]
