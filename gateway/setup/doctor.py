"""Checking the whole set-up. Changes nothing, and every failure names its fix."""

import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import trio

import eventlog
from gateway import NAME, __version__, config
from gateway.errors import ConfigError, Fatal
from gateway.server import loopback
from gateway.server.client import connect
from gateway.settings import Agent
from gateway.setup.findings import Finding, in_settings
from gateway.setup.probe import probe
from gateway.store.folder import Address, StateFolder
from gateway.store.index import indexed_position
from gateway.store.log import recorded
from gateway.store.private import is_private
from gateway.workspace.git import git_problem

LOW_SPACE_BYTES = 1 << 30
_RESTART = f"Restart it, or run `{NAME} service restart`."


def examine(explicit: Path | None, folder: StateFolder) -> list[Finding]:
    try:
        loaded = config.load(explicit)
    except ConfigError as error:
        return [
            Finding("config", "failed", str(error), "Mend that, and run this again."),
            *_state(folder),
        ]
    source = str(loaded.path or "None, so `serve` would offer the current folder.")
    findings = [Finding("config", "ok", source), *in_settings(loaded.settings)]
    failed = {finding.check for finding in findings if finding.status == "failed"}
    agents = {
        name: a for name, a in loaded.settings.agents.items() if f"agent {name}" not in failed
    }
    findings += trio.run(_probe_all, agents)
    problem = git_problem()
    findings.append(
        Finding("git", "failed", problem, "Install git.")
        if problem
        else Finding("git", "ok", "Found.")
    )
    return [*findings, *_state(folder), *_gateway(loaded, folder.running_gateway())]


async def _probe_all(agents: dict[str, Agent]) -> list[Finding]:
    found: dict[str, Finding] = {}

    async def one(name: str) -> None:
        found[name] = await probe(name, agents[name])

    async with trio.open_nursery() as nursery:
        for name in agents:
            nursery.start_soon(one, name)
    return [found[name] for name in agents]


def _state(folder: StateFolder) -> Iterator[Finding]:
    root, check = folder.root, "state folder"
    nearest = next(path for path in (root, *root.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK)):
        yield Finding(
            check, "failed", f"{nearest} can't be written.", "Choose another with --state-dir."
        )
        return
    if not root.exists():
        yield Finding(check, "ok", f"{root} will be made at the first start.")
        return
    if is_private(root):
        yield Finding(check, "ok", str(root))
    else:
        yield Finding(
            check, "warning", f"Others can read {root}.", "Start the gateway, which restricts it."
        )
    yield _disk(folder)
    yield _log(folder)


def _disk(folder: StateFolder) -> Finding:
    parts = {
        "log": folder.events,
        "blobs": folder.blobs.folder,
        "snapshots": folder.snapshots,
        "copies": folder.copies,
    }
    used = ", ".join(f"{name} {_size(path) / 1e6:,.1f}" for name, path in parts.items())
    total, free = _size(folder.root) + _size(folder.copies), shutil.disk_usage(folder.root).free
    message = f"{total / 1e6:,.1f} MB used ({used}); {free / 1e9:,.1f} GB free."
    if free < LOW_SPACE_BYTES:
        return Finding("disk", "warning", message, f"Free some space, or run `{NAME} prune`.")
    return Finding("disk", "ok", message)


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def _log(folder: StateFolder) -> Finding:
    """Only what a start would read; `verify` reads it all."""
    indexed = indexed_position(folder.index)
    try:
        tail = deque(recorded(folder, indexed), maxlen=1)
    except eventlog.DamagedLog as damage:
        return Finding("log", "failed", f"Damaged: {damage}.", f"Run `{NAME} repair`.")
    except Fatal as error:
        return Finding("log", "failed", str(error), f"Upgrade {NAME}.")
    if eventlog.unfinished_tail(folder.events) and not folder.running_gateway():
        return Finding(
            "log", "warning", "A crash left its last line unfinished.", "The next start mends that."
        )
    seq = tail[0][0].seq if tail else indexed.seq if indexed else 0
    return Finding("log", "ok", f"{seq:,} events, and its tail is sound.")


def _gateway(loaded: config.Config, address: Address | None) -> Iterator[Finding]:
    if address is None:
        port = loaded.settings.server.port
        try:
            loopback.bind(port).close()
        except Fatal as error:
            yield Finding("port", "failed", str(error), "Or set `server.port` in the config.")
        else:
            yield Finding(
                "port", "ok", f"{port} is free. No gateway is running on this state folder."
            )
        return
    try:
        count = trio.run(_round_trip, address)
    except Exception as error:
        yield Finding("gateway", "failed", f"{address.url} does not answer ({error!r}).", _RESTART)
    else:
        yield Finding("gateway", "ok", f"{address.url} answers over MCP, with {count} tools.")
    if address.version != __version__:
        yield Finding(
            "gateway", "warning", f"It runs version {address.version}, not {__version__}.", _RESTART
        )
    if address.config_sha256 != loaded.sha256:
        yield Finding(
            "gateway", "warning", "It was started with another or an older config.", _RESTART
        )
    if not address.auth:
        yield Finding("gateway", "warning", "It needs no token.", "Start it without --no-auth.")


async def _round_trip(address: Address) -> int:
    with trio.fail_after(10):
        async with connect(address.url, address.key) as client:
            return len((await client.list_tools()).tools)
