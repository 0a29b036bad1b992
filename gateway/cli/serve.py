"""`serve`: run the gateway."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click
import trio

from gateway import NAME, __version__, config
from gateway.actors.runtime import agent_problem
from gateway.adapters import ADAPTERS
from gateway.cli.options import Places, with_places
from gateway.cli.terminal import progress_bar, say, show
from gateway.domain import events as ev
from gateway.errors import ConfigError, listed
from gateway.process.environment import TOKEN_VARIABLES
from gateway.server import app, loopback
from gateway.settings import Settings
from gateway.store.folder import Address
from gateway.store.store import Store


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    envvar="CHATGPT_BRIDGE_PORT",
    help="Default: the config's, or 3333. 0 picks a free one.",
)
@click.option("--token", help="The bearer token. Default: AGENTS_MCP_TOKEN, or a stored one.")
@click.option("--no-auth", is_flag=True, help="Let any program on this machine in.")
@click.option("--read-only", is_flag=True, help="Serve only the tools that change nothing.")
@click.option(
    "--messages-dir",
    type=click.Path(path_type=Path),
    envvar="CHATGPT_BRIDGE_MESSAGES_DIR",
    help="A gptmail agent's messages folder. Without --config, only its mail is served.",
)
@click.option("--agent-name", envvar="AGENT_NAME", help="That agent's name.")
@with_places
def command(
    places: Places,
    port: int | None,
    token: str | None,
    no_auth: bool,
    read_only: bool,
    messages_dir: Path | None,
    agent_name: str | None,
) -> None:
    """Run the gateway on 127.0.0.1, until Ctrl-C."""
    if no_auth and token is not None:
        raise click.UsageError("--token and --no-auth exclude each other.")
    token = None if no_auth else _given_token(token)
    loaded = _config(places, messages_dir, agent_name)
    settings = loaded.settings
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
    with progress_bar("Rebuilding the index") as progress:
        store = Store(places.folder, progress)
    with store, loopback.bind(settings.server.port if port is None else port) as listener:
        if not no_auth:
            token = token or _checked(places.folder.token(), str(places.folder.token_file))
        options = app.Options(loaded, token, read_only or settings.server.read_only)
        for warning in _warnings(settings):
            say(f"Warning: {warning}", "yellow")

        def ready(address: Address) -> None:
            show(f"{NAME} {__version__} is serving {address.url}")
            for line in _overview(loaded, address):
                say(line)

        trio.run(app.serve, store, listener, options, ready, _report)


def _config(places: Places, messages_dir: Path | None, agent_name: str | None) -> config.Config:
    if messages_dir and agent_name:
        return config.load_with_mailbox(places.config, agent_name, messages_dir)
    # AGENT_NAME alone may be set for gptmail's own sake.
    source = click.get_current_context().get_parameter_source("agent_name")
    if messages_dir or source == click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--messages-dir and --agent-name go together.")
    return config.load(places.config)


def _given_token(flag: str | None) -> str | None:
    sources = [("--token", flag), *((name, os.environ.get(name)) for name in TOKEN_VARIABLES)]
    return next((_checked(value, source) for source, value in sources if value is not None), None)


def _checked(token: str, source: str) -> str:
    if not token.strip():
        raise ConfigError(f"The token in {source} is blank. Give one, or leave it out altogether.")
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise ConfigError(f"The token in {source} must be ASCII without spaces, to fit a header.")
    return token.strip()


def _overview(loaded: config.Config, address: Address) -> Iterator[str]:
    """What is exposed, where things are, and what to do next."""
    settings = loaded.settings
    absent = "none, so the current folder is the one project" if settings.projects else "none"
    yield f"  Config   {loaded.path or absent}"
    for name, project in settings.projects.items():
        agents = "" if address.read_only else f" (agents: {listed(settings.agents_of(project))})"
        yield f"  Project  {name}: {project.path}{agents}"
    for name, mailbox in settings.mailboxes.items():
        can_send = mailbox.send and not address.read_only
        yield f"  Mailbox  {name}: {mailbox.messages_dir} (read{' and send' * can_send})"
    access = "bearer token" if address.auth else "NO TOKEN: open to every program on this machine"
    yield f"  Access   {access}{', read-only' if address.read_only else ''}"
    yield f"  State    {address.folder}"


def _report(event: ev.Event) -> None:
    pass


def _warnings(settings: Settings) -> list[str]:
    found = [
        f"project {name}: the folder {project.path} does not exist."
        for name, project in settings.projects.items()
        if not project.path.is_dir()
    ]
    found += [
        f"mailbox {name}: the folder {mailbox.messages_dir} does not exist."
        for name, mailbox in settings.mailboxes.items()
        if not mailbox.messages_dir.is_dir()
    ]
    for name, agent in settings.agents.items():
        if problem := agent_problem(agent):
            found.append(f"agent {name}: {problem}")
        found += [
            f"agent {name}: {weak}." for weak in ADAPTERS[agent.adapter].weaknesses(agent.argv)
        ]
    return found
