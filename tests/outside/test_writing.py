"""The whole loop, with the real CLIs and the writing agents of the shipped config."""

import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.outside.support import answer
from tests.support.repo import contents
from tests.support.site import ROOT

pytestmark = pytest.mark.outside


def commented_agents():
    text = (ROOT / "config" / "projects.yaml").read_text(encoding="utf-8")
    return yaml.safe_load(re.sub(r"(?m)^  # ", "", text[text.index("  # codex-write:") :]))


def test_write_review_check_resume_apply_and_close(site, repo, cli, start):
    repo.commit({"README.md": "hello\n"})
    shipped = commented_agents()[f"{cli.name}-write"]
    agent = cli.add_agent(shipped["args"], isolation=shipped["isolation"])
    site.settings["projects"]["shop"]["checks"] = {"test": [sys.executable, "-c", "open('a.txt')"]}
    client, before = start(), contents(site.project)

    task = client.ask(agent, "WRITE a.txt first")
    answer(task)
    place = {"project_id": "shop", "thread_id": task["thread_id"]}
    assert task["changed_files"] == ["a.txt"]
    assert client.call("git_diff", **place)["diff"].endswith("+first\n")
    assert client.call("run_check", check_id="test", **place)["status"] == "succeeded"
    assert client.call("run_check", check_id="test", project_id="shop")["status"] == "failed"
    assert client.resume(task, "WRITE b.txt second")["changed_files"] == ["b.txt"]
    assert contents(site.project) == before

    revision = client.call("git_diff", **place)["revision"]
    applied = client.call("apply_thread", thread_id=task["thread_id"], revision=revision)
    assert (applied["applied"], applied["withheld"]) == (["a.txt", "b.txt"], [])
    after = contents(site.project)
    assert [after.pop(name)[0] for name in ("a.txt", "b.txt")] == [b"first\n", b"second\n"]
    assert after == before
    client.call("close_thread", thread_id=task["thread_id"])
    assert not Path(task["cwd"]).exists()


def test_a_fix_is_asked_for_tested_reviewed_and_committed_in_two_calls(site, repo, cli, start):
    repo.commit({"README.md": "hello\n"})
    for key in ("user.name", "user.email"):
        repo.git("config", key, "test")
    agent = cli.add_agent(commented_agents()[f"{cli.name}-write"]["args"], isolation="copy")
    check = {"test": [sys.executable, "-c", "open('a.txt')"]}
    site.settings["projects"]["shop"] |= {"checks": check, "commit": True, "sandbox": True}
    client = start()

    request = {"prompt": "WRITE a.txt fixed", "then_check": "test", "wait_ms": 60_000}
    task = client.call("create_task", project_id="shop", agent=agent, **request)
    assert (task["check"]["status"], task["check"]["sandbox"]) == ("succeeded", "bubblewrap")
    assert task["review"]["diff"].endswith("+fixed\n")
    options = {"revision": task["review"]["revision"], "commit_message": "Fix", "close": True}
    done = client.call("apply_thread", thread_id=task["thread_id"], **options)
    assert (done["commit"], done["closed"]) == (repo.git("rev-parse", "HEAD"), True)
    assert (repo.git("show", "HEAD:a.txt"), repo.git("status", "--short")) == ("fixed", "")
