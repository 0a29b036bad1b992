import pytest

from gateway import config
from gateway.errors import ConfigError
from gateway.settings import DEFAULT_AGENTS
from gateway.setup.ecosystems import commands_for
from gateway.setup.init import add_projects
from tests.support.repo import write


def test_a_new_config_has_the_projects_and_the_default_agents(site):
    twin = site.root / "R&D 100% é" / "shop"
    write(twin, {"go.mod": ""})
    assert site.run("init", cwd=site.project).returncode == 0
    assert "shop-2" in site.run("init", twin, site.project).stderr
    settings = config.load(site.config).settings
    assert {name: p.path for name, p in settings.projects.items()} == {
        "shop": site.project,
        "shop-2": twin,
    }
    assert settings.projects["shop-2"].checks["lint"] == ("go", "vet", "./...")
    assert settings.agents == DEFAULT_AGENTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "# mine é\r\nprojects:  # all\r\n    old:\r\n        path: home  # here\r\nagents: {}\r\n",
        "# mine\nprojects: {old: {path: home}}  # flow\n",
        "projects: {}\n# mine",
        "# mine\nprojects:",
        "# mine\nagents: {}",
    ],
    ids=range(5),
)
def test_adding_a_project_only_inserts_text(site, text, encoding):
    site.config.write_bytes(text.encode(encoding))
    assert add_projects(site.config, [site.project]) == {"shop": site.project}
    remaining = iter(site.config.read_bytes().decode(encoding))
    assert all(char in remaining for char in text)
    assert config.load(site.config).settings.projects["shop"].path == site.project


@pytest.mark.parametrize(
    ("text", "folder"), [("projcts: {}", "shop"), ("agents: {}", "absent"), ("{}", "shop")]
)
def test_a_refusal_leaves_the_config_alone(site, text, folder):
    site.config.write_text(text)
    with pytest.raises(ConfigError):
        add_projects(site.config, [site.root / folder])
    assert site.config.read_text() == text


def test_a_home_folder_is_too_wide(site):
    assert "too wide" in site.run("init", site.home).stderr


@pytest.mark.parametrize(
    ("files", "test", "setup"),
    [
        (
            {"package.json": '{"scripts": {"test": "x"}}', "package-lock.json": ""},
            "npm run test -- {targets}",
            "npm ci",
        ),
        (
            {"package.json": '{"scripts": {"test": "x"}}', "pnpm-lock.yaml": ""},
            "pnpm run test {targets}",
            "pnpm install",
        ),
        ({"pyproject.toml": "[tool.pytest]", "uv.lock": ""}, "uv run pytest {targets}", "uv sync"),
        ({"requirements.txt": "", "tests/a.py": ""}, "-m pytest {targets}", ""),
        ({"setup.cfg": "pytest", "src/a.py": ""}, "-m pytest -o pythonpath=src {targets}", ""),
        ({"requirements.txt": "django", "manage.py": ""}, "manage.py test {targets}", ""),
        (
            {"package.json": '{"scripts": {"test": "x"}}', "tox.ini": "pytest"},
            "npm run test -- {targets}",
            "npm install",
        ),
        ({"Cargo.toml": ""}, "cargo test", "cargo fetch"),
        ({"go.mod": ""}, "go test ./...", "go mod download"),
    ],
)
def test_checks_and_setup_suit_the_language(site, files, test, setup):
    write(site.project, files)
    found = commands_for(site.project)
    assert " ".join(found.checks["test"]).endswith(test)
    assert " ".join(found.setup) == setup


def test_a_python_tool_is_known_by_a_whole_word(site):
    write(site.project, {"requirements.txt": "truffle\nmypy_extensions\n"})
    assert commands_for(site.project).checks == {}
