import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.local import open_local
from tests.support.repo import Repo
from tests.support.served import Served
from tests.support.site import PUPPET, Site

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    """A project, a config and a state folder, with no gateway running yet."""
    return Site(tmp_path)


@pytest.fixture
async def local(site):
    """A gateway in this process, called at its door."""
    async with open_local(site) as gateway:
        yield gateway


@pytest.fixture
def serve(site):
    """Starts gateways as real processes, and stops them afterwards."""
    started = []

    def start(*arguments, **options):
        started.append(Served(site, *arguments, **options))
        return started[-1]

    yield start
    for gateway in started:
        gateway.stop()


@pytest.fixture(autouse=True)
def _no_real_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(
            ("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "AGENTS_MCP_", "CHATGPT_")
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def repo(site):
    """The project, as a git repository with no commit yet."""
    return Repo(site.project)


@pytest.fixture
def writer(site):
    site.settings["agents"]["writer"] = {"adapter": "text", "command": PUPPET, "isolation": "copy"}
