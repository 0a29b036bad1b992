"""A git that is new enough to run the hooks that a config names."""

import os

import pytest

from gateway.workspace.git.repository import find_repository
from tests.outside.support import installed
from tests.support.changes import apply
from tests.support.local import open_local
from tests.support.repo import Repo
from tests.support.site import ROOT

pytestmark = pytest.mark.outside

EVENTS = ("post-index-change", "reference-transaction", "pre-commit", "post-commit")


@pytest.fixture
def marks(site, repo, monkeypatch):
    """A folder in which the hooks of every scope leave a file when they run."""
    folder = site.root / "marks"
    folder.mkdir()
    repo.commit({"a.txt": "a\n", "same.txt": "same\n"})
    Repo(site.project / "nested").commit({"n.txt": "n\n"})

    def add(file, name):
        events = "".join(f"event = {event}\n" for event in EVENTS)
        command = f"command = touch {folder}/{file.name} && true\nenabled = true\n"
        with file.open("ab") as config:
            config.write(b'[hook "%s"]\n%s' % (name, (events + command).encode()))

    add(site.project / ".git" / "config", b"Odd. name=\xff")
    add(site.project / "nested" / ".git" / "config", b"nested")
    add(site.home / ".gitconfig", b"")
    add(site.home / "included", b"included")
    with (site.home / ".gitconfig").open("a") as config:
        config.write(f'[includeIf "gitdir:{site.root}/"]\npath = included\n')
    programs = installed(ROOT / ".cache" / "git" / "bin")
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(site.home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


async def test_no_tool_or_task_runs_a_hook(site, repo, marks, writer):
    repo.write({"a.txt": "b\n", "new.txt": "new\n"})
    os.utime(site.project / "same.txt", (1, 1))  # makes git want to refresh its index
    async with open_local(site) as local:
        for tool in ("git_status", "git_diff", "git_log", "list_files"):
            assert "error" not in await local.look(tool)
        assert "error" not in await local.look("git_show", commit="HEAD")
        assert "error" not in await local.look("git_blame", relative_path="a.txt")
        assert "error" not in await local.look("search_code", query="new")
        assert (await local.do("write direct.txt x"))["status"] == "succeeded"
        await apply(local, await local.do("write applied.txt x", "writer"))
    assert (site.project / "applied.txt").exists()
    assert not list(marks.iterdir())


def test_commands_that_write_to_the_repository_run_no_hook(site, repo, marks):
    git = find_repository(site.project).git
    git.run("update-ref", "refs/heads/ours", "HEAD")
    git.run("update-index", "--force-remove", "a.txt")
    assert not list(marks.iterdir())
    repo.git("update-ref", "refs/heads/theirs", "HEAD")
    assert list(marks.iterdir())
