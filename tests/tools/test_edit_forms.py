import codecs

import pytest

from tests.support.changes import apply, texts
from tests.support.local import open_local
from tests.support.repo import Repo, needs_git, write

pytestmark = needs_git
TOKEN = "ghp_" + "a1" * 18


@pytest.fixture(autouse=True)
def project(site):
    site.settings["projects"]["shop"] |= {"edit": True, "sandbox": False}
    write(site.project, {"src/a.txt": "one\n", ".gitignore": "*.log\n"})
    Repo(site.project).commit()


def change(path, **fields):
    return {"relative_path": path, **fields}


async def test_files_reach_the_project_as_they_were_saved(site):
    def utf16(text):
        return codecs.BOM_UTF16_LE + text.encode("utf-16-le")

    (site.project / "run.ps1").write_bytes(utf16("a\r\nb\r\n"))
    (site.project / "old.txt").write_bytes(b"caf\xe9\r\nx = 1\n")
    (site.project / "conf.py").write_bytes(f"key = '{TOKEN}'\r\nn = 1\r\n".encode())
    before = texts(site.project)
    async with open_local(site) as local:
        shown = (await local.look("read_file", relative_path="conf.py"))["content"]
        edits = [
            change("run.ps1", old_text="a\nb", new_text="a\né"),
            change("old.txt", old_text="x", new_text="thé"),
            change("conf.py", content=shown.replace("n = 1", "n = 2")),
            change("src/a.txt", move_to="src/A.txt"),
        ]
        result = await local.look("edit_files", edits=edits, apply=True)
    assert TOKEN not in str(result)
    del before["src/a.txt"]
    assert texts(site.project) == before | {
        "run.ps1": utf16("a\r\né\r\n"),
        "old.txt": b"caf\xe9\r\nth\xe9 = 1\n",
        "conf.py": f"key = '{TOKEN}'\r\nn = 2\r\n".encode(),
        "src/A.txt": b"one\n",
    }


async def test_null_fields_are_fillers(site):
    nulls = dict.fromkeys(("old_text", "new_text", "move_to", "replace_all", "delete"))
    async with open_local(site) as local:
        result = await local.look(
            "edit_files", edits=[change("b", content="", **nulls)], apply=True
        )
    assert result.get("applied") == ["b"], result


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (change("src/a.txt", old_text="onne", new_text="x"), "1: one"),
        (change("out.log", content="x"), "ignores"),
        (change("src/a.txt", move_to=".claude/a"), "never applied"),
        (change("src/new.txt", content="x"), "letter case"),
        (change("TOP", content="x"), "letter case"),
        (change("src/a.txt/b", content="x"), "is a file"),
        (change("b", content="\ud800"), "surrogate"),
    ],
)
async def test_a_bad_edit_leaves_the_draft_as_it_was(site, bad, words):
    async with open_local(site) as local:
        made = [change("src/New.txt", content="new\n"), change("top", content="top\n")]
        draft = await local.look("edit_files", edits=made)
        edits = [change("fine", content="x"), bad]
        result = await local.look("edit_files", edits=edits, thread_id=draft["thread_id"])
        assert words in result.get("error", {}).get("message", ""), result
        [waiting] = (await local.call("get_updates"))["unapplied"]
        assert waiting["summary"].endswith("2 files: src/New.txt, top")
        assert (await apply(local, draft))["applied"] == ["src/New.txt", "top"]
        assert (await local.call("get_updates"))["unapplied"] == []
