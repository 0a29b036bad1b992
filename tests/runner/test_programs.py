import os
import shutil

import pytest

from gateway.runner.programs import ProgramError, resolve
from tests.support.site import DATA


def make(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def npm(tmp_path):
    return shutil.copytree(DATA / "windows-shims", tmp_path / "npm & co")


def on_windows(argv, *folders):
    env = {"Path": os.pathsep.join(map(str, folders)), "PATHEXT": ".COM;.EXE;.BAT;.CMD;.JS"}
    return resolve(argv, env, windows=True)


def test_a_shim_gives_way_to_its_exe(npm):
    make(npm / "claude")  # npm's script for Git Bash
    exe = make(npm / "node_modules/@anthropic-ai/claude-code/bin/claude.exe")
    assert on_windows(["claude", '"&%X%'], npm) == (exe, '"&%X%')


def test_a_shim_gives_way_to_node_and_its_script(npm, tmp_path):
    script = make(npm / "node_modules/@openai/codex/bin/codex.js")
    node = make(tmp_path / "nodejs/node.exe")
    assert on_windows(["codex", "exec"], npm, tmp_path / "nodejs") == (node, script, "exec")
    beside = make(npm / "node.exe")
    assert on_windows(["codex"], npm, tmp_path / "nodejs") == (beside, script)


def test_npms_own_shim_is_understood(npm):
    (npm / "npm.cmd").write_text(
        'SET "NODE_EXE=%~dp0\\node.exe"\n'
        'SET "NPM_CLI_JS=%~dp0\\node_modules\\npm\\bin\\npm-cli.js"\n'
        '"%NODE_EXE%" "%NPM_CLI_JS%" %*\n'
    )
    expected = (make(npm / "node.exe"), make(npm / "node_modules/npm/bin/npm-cli.js"))
    assert on_windows(["npm"], npm) == expected


def test_any_other_batch_file_is_refused(npm):
    (npm / "build.bat").write_text("echo %*\n")
    with pytest.raises(ProgramError, match="batch file"):
        on_windows(["build"], npm)


def test_the_current_folder_is_never_searched(tmp_path, monkeypatch):
    make(tmp_path / "planted.exe")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ProgramError, match="not on the gateway's PATH"):
        resolve(["planted.exe"], {"PATH": os.pathsep.join(["", "."])})
