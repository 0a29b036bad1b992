import os
from contextlib import ExitStack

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
    made = Site(tmp_path)
    yield made
    made.end_runs()


@pytest.fixture
async def local(site):
    """A gateway in this process, called without HTTP."""
    async with open_local(site) as gateway:
        yield gateway


@pytest.fixture
def serve(site):
    """Starts gateways as real processes, and afterwards stops them and what they left running."""
    with ExitStack() as teardown:
        teardown.callback(site.end_runs)

        def start(*arguments, **options):
            gateway = Served(site, *arguments, **options)
            teardown.callback(gateway.stop)
            return gateway

        yield start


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
