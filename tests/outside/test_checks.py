"""Checks of real projects."""

import json

import pytest

from tests.support.repo import write
from tests.support.site import ROOT

pytestmark = pytest.mark.outside


def test_an_npm_projects_tests_run(site, serve, node):
    test = "require('node:test')('adds', () => require('node:assert').equal(1 + 1, {}))"
    package = json.dumps({"name": "shop", "scripts": {"test": "node --test"}})
    gateway = serve()
    for total, status, summary in ((2, "succeeded", "pass 1"), (3, "failed", "fail 1")):
        write(site.project, {"package.json": package, "sum.test.js": test.format(total)})
        task = gateway.finish(gateway.call("run_check", project_id="shop", check_id="test"))
        assert task["status"] == status
        assert summary in task["result"]


def test_the_shipped_config_lints_this_project(serve):
    gateway = serve("--config", str(ROOT / "config" / "projects.yaml"))
    task = gateway.finish(gateway.call("run_check", project_id="gateway", check_id="lint"))
    assert task["status"] == "succeeded", task["result"]
    assert "0 broken" in task["result"]
