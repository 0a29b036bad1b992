import json
import sys

import pytest

from gateway.settings import Project
from gateway.tools import checks
from gateway.workspace.checks import checks_of
from tests.support.local import open_local
from tests.support.repo import write


def python(code):
    return [sys.executable, "-c", code]


@pytest.mark.parametrize(
    ("files", "field", "manager"),
    [
        ({}, {}, "npm"),
        ({"pnpm-lock.yaml": ""}, {}, "pnpm"),
        ({"../yarn.lock": ""}, {}, "yarn"),
        ({"bun.lock": ""}, {}, "bun"),
        ({"package-lock.json": ""}, {"packageManager": "pnpm@9.0.0"}, "pnpm"),
        ({}, {"packageManager": "rm@1"}, "npm"),
    ],
)
def test_checks_are_detected_with_the_projects_own_manager(site, files, field, manager):
    scripts = {
        "test": "jest --watchAll",
        "test:ci": "jest",
        "check": "tsc",
        "deploy": "x",
        "lint": 7,
    }
    write(
        site.project,
        files | {"package.json": json.dumps({"scripts": scripts} | field).encode("utf-8-sig")},
    )
    assert checks_of(Project(site.project), site.project) == {
        "test": (manager, "run", "test:ci"),
        "typecheck": (manager, "run", "check"),
    }


def test_the_config_overrides_check_by_check(site):
    write(site.project, {"package.json": '{"scripts": {"test": "a", "lint": "b", "build": "c"}}'})
    project = Project(site.project, checks={"check": ("mypy",), "lint": False, "build": ("make",)})
    assert checks_of(project, site.project) == {
        "test": ("npm", "run", "test"),
        "typecheck": ("mypy",),
        "build": ("make",),
    }
    assert checks_of(Project(site.project, checks=False), site.project) == {}


async def test_a_failing_check_is_a_failed_task_with_the_end_of_its_output(site):
    code = "print('early\\n' * 50000); print('\\x1b[31m2 failed\\x1b[0m'); exit(1)"
    site.settings["projects"]["shop"]["checks"] = {"typecheck": python(code)}
    async with open_local(site) as local:
        assert (await local.call("list_projects"))["projects"][0]["checks"] == ["typecheck"]
        task = await local.look("run_check", check_id="check")
        assert "typecheck" in (await local.look("run_check", check_id="lint"))["error"]["message"]
    assert (task["kind"], task["agent"], task["thread_id"]) == ("check", None, None)
    assert (task["status"], task["error"]["code"], task["truncated"]) == (
        "failed",
        "check_failed",
        True,
    )
    assert task["result"].endswith("early\n\n2 failed\n")


async def test_a_check_gets_no_provider_key_and_its_dotenv_secrets_are_masked(site, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-provider-key")
    write(
        site.project,
        {".env": "export DB_PASSWORD='correct horse battery'\r\nMODE=development-mode\r\n"},
    )
    code = "import os; print(os.getenv('OPENAI_API_KEY'), os.getenv('CI'), open('.env').read())"
    site.settings["projects"]["shop"]["checks"] = {"test": python(code)}
    async with open_local(site) as local:
        task = await local.look("run_check", check_id="test")
        assert (
            task["result"] == "None true export DB_PASSWORD='[masked]'\nMODE=development-mode\n\n"
        )
        assert (
            "horse" not in await local.text(task, "stdout") + (await local.do("cat .env"))["result"]
        )
    raw = site.events("task_finished")[0]["stdout"]["raw"]
    assert b"correct horse battery" in (site.state / "blobs" / raw).read_bytes()


async def test_checks_pass_agents_and_can_be_joined_cancelled_and_timed_out(site, monkeypatch):
    site.settings["limits"] = {"running_tasks": 1, "queued_tasks": 1}
    sleep = python("import time; time.sleep(99)")
    site.settings["projects"]["shop"]["checks"] = {"test": sleep, "lint": python("")}
    site.settings["projects"]["slow"] = {
        "path": "shop",
        "checks": {"test": sleep},
        "check_timeout_s": 0.2,
    }
    async with open_local(site) as local:
        for number in range(2):
            await local.create(f"wait never{number}")
        assert (await local.look("run_check", check_id="lint"))["status"] == "succeeded"
        assert (await local.call("run_check", project_id="slow", check_id="test"))[
            "status"
        ] == "timed_out"
        monkeypatch.setattr(checks, "WAIT_S", 0)
        first, second = [await local.look("run_check", check_id="test") for _ in range(2)]
        assert (first["wait_timed_out"], second["deduplicated"]) == (True, True)
        assert (await local.call("cancel_task", task_id=first["task_id"]))["status"] == "cancelled"
