import json
import os
from pathlib import Path

import pytest

from gateway.workspace.files import hard_links
from tests.support.changes import apply, diff_of
from tests.support.local import open_local
from tests.support.repo import needs_git, write

pytestmark = [needs_git, pytest.mark.usefixtures("writer")]

SECRET = "marzipan"


@pytest.fixture(autouse=True)
def _home(site, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(site.home))


@pytest.mark.parametrize(
    "blocked",
    [
        "shop/deep/.env",
        "shop/exports/all.csv",
        "shop/.git/description",
        "state/token",
        "projects.yaml",
        "home/.ssh/work",
        "home/.config/git/credentials",
    ],
)
async def test_a_hard_link_to_a_blocked_file_is_not_read(site, repo, blocked):
    site.settings["projects"]["shop"] |= {"deny": ["exports/"], "description": SECRET}
    repo.commit({"notes.txt": "plain\n"})
    async with open_local(site) as local:
        if blocked != "projects.yaml":
            write(site.root, {blocked: f"{SECRET}\n"})
        (site.project / "notes.txt").unlink()
        os.link(site.root / blocked, site.project / "notes.txt")
        for tool in ("read_file", "git_blame"):
            assert (await local.look(tool, relative_path="notes.txt"))["error"]["code"] == "denied"
        assert (await local.look("search_code", query=SECRET))["matches"] == []
        assert (await local.look("git_diff"))["diff"] == ""
        task = await local.do("say hello", "writer")
        thread = await local.call("get_thread", thread_id=task["thread_id"])
        assert os.listdir(thread["cwd"]) == [".git"]


@pytest.mark.parametrize("agent", ["puppet", "writer"])
async def test_a_link_that_an_agent_makes_is_not_shown_or_applied(site, repo, agent):
    repo.commit({"a.txt": "a\n"})
    repo.write({".env": f"{SECRET}\n"})
    link = f"python os.link({str(site.project / '.env')!r}, 'notes.txt')"
    async with open_local(site) as local:
        task = await local.do(f"{link}\nwrite b.txt shown", agent)
        for diff in (
            await local.call("get_task_diff", task_id=task["task_id"]),
            await diff_of(local, task),
        ):
            assert "+shown" in diff["diff"]
            assert SECRET not in json.dumps(diff)
        if agent == "writer":
            assert (await apply(local, task))["withheld"] == ["notes.txt"]
            assert not (site.project / "notes.txt").exists()


async def test_ordinary_links_stay_readable_until_one_name_is_blocked(site, repo, local):
    repo.write({"a.txt": "plain\n", "node_modules/own/index.js": ""})
    for other in ("shop/b.txt", "shop/node_modules/own/a.txt", "home/a.txt"):
        os.link(site.project / "a.txt", site.root / other)
    assert (await local.look("read_file", relative_path="b.txt"))["content"] == "plain\n"
    assert len((await local.look("git_diff"))["files"]) == 2
    Path(site.project, "a.txt").rename(site.project / ".env")
    assert (await local.look("read_file", relative_path="b.txt"))["error"]["code"] == "denied"


async def test_files_with_one_name_cause_no_scan(repo, local, monkeypatch):
    monkeypatch.delattr(hard_links, "_entries")
    repo.write({"a.txt": "plain\n"})
    assert (await local.look("read_file", relative_path="a.txt"))["content"] == "plain\n"
    assert "+plain" in (await local.look("git_diff"))["diff"]
