"""Fail each write, sync and rename of an edit, a refresh and a commit in turn, and start again."""

import shutil
import sys

import pytest

import eventlog
from gateway.audit.replay import check_index
from gateway.audit.verify import verify
from gateway.errors import Fatal
from gateway.store.folder import StateFolder
from tests.faults.disk import FaultyDisk
from tests.support.changes import LINES, texts
from tests.support.local import open_local
from tests.support.repo import Repo, needs_git
from tests.support.site import Site

pytestmark = [
    needs_git,
    pytest.mark.skipif(sys.platform == "darwin", reason="macOS syncs with fcntl, not os"),
]

PARTS = 4
EDITS = [
    {"relative_path": "a.txt", "old_text": "line 5\n", "new_text": "edited\n"},
    {"relative_path": "new.txt", "content": "new\n"},
]
USERS = LINES.replace("line 18\n", "the user's\n")


async def commit_what_is_open(local, thread_id):
    review = await local.look("git_diff", thread_id=thread_id)
    if review.get("files"):
        options = {"revision": review["revision"], "commit_message": "Edit", "close": True}
        return await local.call("apply_thread", thread_id=thread_id, **options)
    return None


async def scenario(site, told):
    async with open_local(site) as local:
        draft = await local.look("edit_files", edits=EDITS)
        if "error" not in draft:
            told.append("edited")
            (site.project / "a.txt").write_text(USERS)
            await local.call("refresh_thread", thread_id=draft["thread_id"])
            await commit_what_is_open(local, draft["thread_id"])


@pytest.mark.parametrize("part", range(PARTS))
async def test_a_fault_at_any_step_leaves_one_whole_commit_or_none(tmp_path, monkeypatch, part):
    original = Repo(tmp_path / "original")
    for key in ("user.name", "user.email"):
        original.git("config", key, "test")
    original.commit({"a.txt": LINES})
    outcomes = set()
    for number in range(1 + part, 1000, PARTS):
        site, disk, told = Site(tmp_path / str(number)), FaultyDisk(number, number % 3 == 0), []
        site.settings["projects"]["shop"] |= {"edit": True, "commit": True}
        shutil.copytree(original.folder, site.project, dirs_exist_ok=True)
        with monkeypatch.context() as patch:
            patch.setattr(eventlog.disk, "os", disk)
            try:
                await scenario(site, told)
            except* (Fatal, OSError):
                pass
        if len(disk.operations) < number:
            break
        before = USERS if told else LINES
        whole = {"a.txt": before.replace("line 5\n", "edited\n").encode(), "new.txt": b"new\n"}
        async with open_local(site) as local:
            for thread in (await local.call("list_threads"))["threads"]:
                # A refresh waits behind whatever the start is still carrying out.
                await local.call("refresh_thread", thread_id=thread["thread_id"])
                assert texts(site.project) in ({"a.txt": before.encode()}, whole), number
                await commit_what_is_open(local, thread["thread_id"])
        repo = Repo(site.project)
        commits = repo.git("log", "--format=%s").split("\n")[:-1]
        outcomes.add(len(commits))
        assert commits == ["Edit"] or not (commits or told), number
        if commits:
            assert texts(site.project) == whole, number
            assert "user's" not in repo.git("show", "HEAD:a.txt")
            assert repo.git("status", "--short") == ("M a.txt" if told else ""), number
        assert verify(StateFolder(site.state)).ok
        assert check_index(StateFolder(site.state)).ok
    assert outcomes == {0, 1}
