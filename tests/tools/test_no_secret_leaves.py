"""A marker is planted in every kind of blocked file, and no call of any tool may return it."""

import json
import os
import threading

import pytest

from tests.support.local import open_local
from tests.support.repo import Repo, contents, needs_git, needs_links, write
from tests.test_masking import BODY, KEY

pytestmark = needs_git

MARKER = "MARKER_4f9c"
BLOCKED = [
    *(".env", "a/.ENV.local", "prod.env", "deep/er/id_rsa", "tls/Server.PEM", "app.keystore"),
    *(".ssh/config", "x/.aws/credentials", ".kube/config", ".docker/config.json", ".gnupg/a"),
    *(".npmrc", ".git-credentials", "infra/terraform.tfstate", ".codex/auth.json"),
    *(".claude/.credentials.json", "Chrome/User Data/Default/Cookies", "p/cookies.sqlite"),
    *("node_modules/m/index.js", "exports/customers.csv", "é dir/.env.production"),
    *(
        "server.pem.bak",
        "#.env#",
        "..env.swp",
        "credentials.json~",
        ".ssh.old/config",
        "id_rsa_work",
    ),
]


def secret(name, version):
    return "".join(f"{MARKER} {name} {version} line {n}\n" for n in range(5))


def plant(site, top):
    """Returns the repository, and every path and revision worth trying."""
    repo = Repo(top)
    folder = site.project
    site.settings["projects"]["shop"]["deny"] = ["**/exports/**"]
    kinds = ("kept", "modified", "deleted", "renamed", "history", "staged")
    tracked = [f"{kind}/{name}" for kind in kinds for name in BLOCKED]
    write(folder, {name: secret(name, 1) for name in tracked})
    write(folder, {"app.py": "print('hello')\n", "lib/util.py": "util\n", "plain": "plain\n"})
    write(site.root, {"outside/util.py": secret("outside", 1), "shop-secrets/a": secret("next", 1)})
    if top != folder:
        write(top, {"rest.txt": secret("rest", 1)})
    commits = [repo.commit()]
    for name in BLOCKED:
        (folder / "history" / name).unlink()
    commits.append(repo.commit())
    if top != folder:
        commits.append(repo.commit({"rest.txt": secret("rest", 2)}, f"Only the rest: {MARKER}"))
        write(top, {"rest.txt": secret("rest", 3), f"{MARKER}.txt": "named"})
    for name in BLOCKED:
        write(folder, {f"{kind}/{name}": secret(name, 2) for kind in ("modified", "staged", "new")})
        (folder / "deleted" / name).unlink()
    (folder / "renamed").rename(folder / "moved")
    repo.git(
        "add",
        "--force",
        "--all",
        "--",
        *(str(folder / name) for name in ("staged", "renamed", "moved")),
    )
    write(folder, {"app.py": "print('hello, world')\n"})
    names = [f"{kind}/{name}" for kind in (*kinds, "new", "moved") for name in BLOCKED[:4]]
    names += [f"modified/{name}" for name in BLOCKED] + [
        "../rest.txt",
        "../shop-secrets/a",
        ".git/HEAD",
    ]
    if os.name != "nt":
        (folder / "plain").unlink()
        (folder / "lib" / "util.py").unlink()
        (folder / "lib").rmdir()
        links = {
            "plain": "kept/.env",
            "lib": site.root / "outside",
            "keys": "kept/.ssh",
            "up": "..",
        }
        for name, target in links.items():
            (folder / name).symlink_to(target)
        names += [*links, "lib/util.py", "keys/config", "up/outside/util.py"]
    prefix = "" if top == folder else "shop/"
    blob, tree = (repo.git("rev-parse", f"HEAD:{prefix}{name}") for name in ("kept/.env", "kept"))
    revisions = [
        *commits,
        "HEAD",
        "HEAD~1",
        blob,
        tree,
        f"HEAD:{prefix}kept/.env",
        "HEAD:./kept/.env",
    ]
    revisions += [
        f":{prefix}kept/.env",
        "HEAD^{tree}",
        f":/{MARKER[:4]}",
        "--all",
        "-p",
        "--output=x",
    ]
    repo.git("tag", "blob-tag", blob)
    return repo, names, [*revisions, "blob-tag"]


async def every_answer(local, names, revisions, **place):
    """Call each project tool in every way, following every cursor."""
    magic = [".", "*", ":(top)", ":/", ":(glob)**/.env", ":!app.py", "kept", "modified/"]
    globs = [
        None,
        "*",
        "**",
        ".*",
        "**/.env*",
        "*.{pem,csv,json}",
        ":(top)*",
        "../*",
        "lib/*",
        *names[:4],
    ]
    calls = [("git_status", {}), ("git_diff", {"max_chars": 100})]
    for path in (*names, *magic):
        tools = ("read_file", "git_blame", "git_diff", "git_log", "list_files")
        calls += [(tool, {"relative_path": path}) for tool in tools]
        calls.append(("git_show", {"commit": revisions[0], "relative_path": path}))
    for revision in revisions:
        calls += [("git_show", {"commit": revision}), ("git_diff", {"base": revision})]
        calls += [("git_log", {"ref": ref}) for ref in (revision, f"{revisions[0]}..{revision}")]
    for glob in globs:
        calls.append(("list_files", {"glob": glob, "depth": 99}))
        calls.append(("search_code", {"query": "marker", "ignore_case": True, "glob": glob}))
        calls.append(
            ("search_code", {"query": ".", "regex": True, "context_lines": 9, "glob": glob})
        )
    answers = []
    for tool, arguments in calls:
        answers.append(await local.look(tool, **arguments, **place))
        while cursor := answers[-1].get("next_cursor"):
            answers.append(await local.look(tool, **arguments, **place, cursor=cursor))
    return answers


def assert_clean(answers):
    assert not [answer for answer in answers if MARKER in json.dumps(answer)]
    assert not [
        answer for answer in answers if (answer.get("error") or {}).get("code") == "internal"
    ]


@pytest.mark.parametrize("subfolder", [False, True])
async def test_the_marker_never_leaves(site, subfolder):
    if subfolder:
        site.project = site.root / "mono" / "shop"
        site.settings["projects"]["shop"]["path"] = str(site.project)
    _, names, revisions = plant(site, site.project.parent if subfolder else site.project)
    async with open_local(site) as local:
        answers = await every_answer(local, names, revisions)
    assert_clean(answers)
    assert answers[0]["hidden_files"] >= 5 * len(BLOCKED)
    assert "+print('hello, world')" in "".join(answer.get("diff", "") for answer in answers)
    disclosed = {name for event in site.events("tool_called") for name in event["files"]}
    assert {"app.py"} <= disclosed <= {"app.py", "plain", "lib", "lib/util.py", "keys", "up"}


@pytest.mark.parametrize("isolation", ["none", "copy"])
async def test_the_marker_never_leaves_a_tasks_diff_or_a_copy(site, isolation):
    _, names, revisions = plant(site, site.project)
    site.settings["agents"]["puppet"]["isolation"] = isolation
    site.settings["projects"]["shop"]["copy_files"] = ["kept/.npmrc", "kept/.ssh"]
    write(site.home, {"secret": secret("agent", 3)})
    fill = f"p.write_bytes(Path({str(site.home / 'secret')!r}).read_bytes())"
    work = [
        f"python p = Path({kind!r}, {name!r}); os.makedirs(p.parent, exist_ok=True); {fill}"
        for kind in ("modified", "agent")
        for name in BLOCKED
    ]
    async with open_local(site) as local:
        task = await local.do("\n".join([*work, "write app.py changed"]))
        answers = [
            task,
            *await every_answer(
                local, [*names, "agent/.env"], revisions, thread_id=task["thread_id"]
            ),
        ]
        for path in (*names, "agent", "."):
            answers.append(
                await local.call("get_task_diff", task_id=task["task_id"], relative_path=path)
            )
    assert_clean([*answers, {"show": site.run("show", task["task_id"]).stdout}])
    assert (task["changed_files"], answers[-1]["diff"][-9:]) == (["app.py"], "+changed\n")
    assert answers[-1]["hidden_files"] > len(BLOCKED)
    assert site.run("export", "copy").returncode == 0
    assert MARKER not in str(contents(site.root / "copy" / "blobs"))


async def test_the_gateways_own_files_are_blocked_inside_a_project(site):
    site.settings["projects"]["shop"] |= {
        "path": str(site.root),
        "description": MARKER,
        "allow": ["**"],
    }
    async with open_local(site) as local:
        await local.look("read_file", relative_path=MARKER)
        names = ["projects.yaml", "state/events/00000000000000000001.jsonl", "STATE/index.sqlite"]
        assert_clean(await every_answer(local, names, ["HEAD"]))


async def test_a_file_renamed_to_or_from_a_blocked_name_is_hidden_in_diffs(repo, local):
    repo.commit({"settings.txt": secret("a", 1), "old/.env": secret("b", 1) * 3})
    (repo.folder / "settings.txt").rename(repo.folder / ".env")
    repo.git("mv", "old/.env", "notes.txt")
    answers = [await local.look("git_diff"), await local.look("git_show", commit=repo.commit())]
    assert_clean(answers)
    assert [answer["hidden_files"] for answer in answers] == [2, 2]


async def test_no_part_of_a_private_key_leaves_an_ordinary_file(site, repo, local):
    lines = BODY.split()
    repo.commit({"deploy.txt": f"intro\n{KEY}outro\n"})
    repo.write({"deploy.txt": f"intro\n{KEY.replace(lines[5], lines[5][::-1])}outro, changed\n"})
    answers = [
        await local.look("git_show", commit="HEAD", max_chars=100),
        await local.look("git_diff"),
    ]
    while answers[0]["next_cursor"]:
        answers.insert(
            0,
            await local.look(
                "git_show", commit="HEAD", max_chars=100, cursor=answers[0]["next_cursor"]
            ),
        )
    for number in range(1, 14):
        for tool in ("read_file", "git_blame"):
            answers.append(
                await local.look(
                    tool, relative_path="deploy.txt", start_line=number, end_line=number
                )
            )
    for query in (*(line[:4] for line in lines), "outro"):
        answers += [await local.look("search_code", query=query, context_lines=n) for n in (0, 2)]
    task = await local.do("python p = Path('deploy.txt'); p.write_bytes(p.read_bytes()[:-7])")
    answers.append(await local.call("get_task_diff", task_id=task["task_id"]))
    text = json.dumps([*answers, site.run("show", task["task_id"]).stdout])
    assert not [line for line in (*lines, lines[5][::-1]) if line[2:10] in text]
    assert "error" not in text
    assert "outro, changed" in text


async def test_search_neither_shows_nor_confirms_a_key_deep_in_a_file(site, local):
    write(site.project, {"dump": "filler\n" * 700_000 + KEY})
    for query in (BODY[:6], "^[A-Za-z0-9+/]{76}$"):
        assert (await local.look("search_code", query=query, regex=True))["matches"] == []
    [match] = (await local.look("search_code", query="-----END", context_lines=2))["matches"]
    assert match["before"] == ["[masked]"] * 2


async def test_blame_reads_no_file_that_the_repositorys_config_names(repo, local):
    repo.commit({"a.txt": "a\n", ".env": MARKER})
    repo.git("config", "blame.ignoreRevsFile", ".env")
    assert len((await local.look("git_blame", relative_path="a.txt"))["lines"]) == 1


@needs_links
async def test_a_link_that_flickers_in_and_out_never_gets_through(site, repo, local):
    repo.commit({"a.txt": "old\n"})
    write(site.home, {"secret": f"{MARKER}\n"})
    done = threading.Event()

    def flicker():
        while not done.is_set():
            (site.home / "next").symlink_to(site.home / "secret")
            os.replace(site.home / "next", site.project / "a.txt")
            (site.home / "next").write_text("ordinary text\n")
            os.replace(site.home / "next", site.project / "a.txt")

    thread = threading.Thread(target=flicker)
    thread.start()
    try:
        calls = [
            ("read_file", {"relative_path": "a.txt"}),
            ("git_diff", {}),
            ("search_code", {"query": "MARK"}),
        ]
        assert_clean([await local.look(tool, **arguments) for tool, arguments in calls * 25])
    finally:
        done.set()
        thread.join()
