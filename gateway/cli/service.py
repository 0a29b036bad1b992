"""`service`: start the gateway at login."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import get_args

import click

import eventlog
from gateway import NAME, config
from gateway.actors.runtime import agent_environment
from gateway.cli.options import Places, with_places
from gateway.cli.terminal import say, show
from gateway.errors import ConfigError, Fatal, listed
from gateway.process.environment import TOKEN_VARIABLES, child_environment
from gateway.process.helper import helper
from gateway.process.programs import ProgramError, resolve
from gateway.setup import service
from gateway.setup.service import Argv, Manager, ManagerName, Service
from gateway.store.folder import StateFolder
from gateway.store.index import UNUSABLE, Index

PATIENCE_S = 30


@click.command()
@click.argument("action", type=click.Choice(["install", "uninstall", "restart", "status"]))
@click.option(
    "--dry-run", is_flag=True, help="Print the definition and the commands; change nothing."
)
@click.option("--now", is_flag=True, help="Don't wait for running tasks; they are interrupted.")
@click.option("--read-only", is_flag=True, help="Install it with --read-only.")
@click.option(
    "--manager",
    "name",
    type=click.Choice(get_args(ManagerName)),
    default={"win32": "schtasks", "darwin": "launchd"}.get(sys.platform, "systemd"),
    help="Default: this system's.",
)
@with_places
def command(
    places: Places, action: str, dry_run: bool, now: bool, read_only: bool, name: ManagerName
) -> None:
    """Start the gateway at login, and again after a failure."""
    folder = places.folder
    manager = service.manager(name, folder.root)
    content = (
        service.definition(name, _service(places, name, read_only)) if action == "install" else b""
    )
    steps = {
        "install": [*manager.register, manager.start],
        "uninstall": [manager.stop, *manager.unregister],
        "restart": [manager.stop, manager.start],
        "status": [manager.status],
    }[action]
    if dry_run:
        click.echo(content.decode("utf-16" if name == "schtasks" else "utf-8"), nl=False)
        say(
            f"\nWould write that to {manager.file}."
            if content
            else f"Its definition is {manager.file}."
        )
        for step in steps:
            say(f"Would run: {' '.join(step)}")
        return
    is_installed = _run(manager.status, check=False) or manager.file.exists()
    if action == "status":
        address = folder.running_gateway()
        show(f"Service: {'installed' if is_installed else 'not installed'} ({name})")
        show(f"Gateway: {f'running at {address.url}' if address else 'not running'}")
        show(f"Log:     {folder.diagnostics}")
        sys.exit(0 if is_installed and address else 1)
    if action == "uninstall" and not is_installed:
        say("The service is not installed.")
    elif action == "restart" and not is_installed:
        raise Fatal(f"The service is not installed. Run `{NAME} service install`.")
    else:
        _stop(manager, folder, now, is_installed)
        _carry_out(action, manager, folder, content)


def _carry_out(action: str, manager: Manager, folder: StateFolder, content: bytes) -> None:
    if action == "uninstall":
        for step in manager.unregister:
            _run(step)
        manager.file.unlink(missing_ok=True)
        return say("Uninstalled. The config and the state folder stay.")
    if folder.running_gateway():
        raise Fatal("A gateway that was started by hand is running. Stop it, then run this again.")
    if action == "install":
        folder.create()
        eventlog.make_folder(manager.file.parent)
        eventlog.write_atomically(manager.file, content, 0o644)
        try:
            for step in manager.register:
                _run(step)
        except Fatal:
            manager.file.unlink()
            raise
    _run(manager.start)
    if not _wait_until(lambda: folder.running_gateway() is not None):
        raise Fatal(
            f"The service is installed, but the gateway isn't up. See {folder.diagnostics}."
        )
    return say(f"The gateway is running, and starts at login. Its log is {folder.diagnostics}.")


def _service(places: Places, name: ManagerName, read_only: bool) -> Service:
    if config.find(places.config) is None:
        raise ConfigError(f"A service needs a config. Run `{NAME} init PATH` first.")
    loaded, python = config.load(places.config), Path(sys.executable)
    if name == "schtasks" and python.with_name("pythonw.exe").exists():
        python = python.with_name("pythonw.exe")  # opens no window
    argv = [str(python), "-P", "-m", "gateway", "serve", "--config", str(loaded.path)]
    argv += ["--state-dir", str(places.folder.root), "--log-file", str(places.folder.diagnostics)]
    inherited = {
        variable
        for agent in loaded.settings.agents.values()
        for variable in agent_environment(agent).keys()
        - agent.env.keys()
        - child_environment().keys()
    }
    if lost := sorted((inherited | set(TOKEN_VARIABLES)) & os.environ.keys()):
        say(f"Warning: the service won't get this shell's {listed(lost)}.", "yellow")
    folders = filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep))
    return Service((*argv, *["--read-only"] * read_only), os.pathsep.join(dict.fromkeys(folders)))


def _stop(manager: Manager, folder: StateFolder, now: bool, is_installed: bool) -> None:
    if not is_installed:
        return
    if not now and _is_working(folder):
        say("Waiting for the running tasks to finish. --now would interrupt them.")
        while _is_working(folder):
            time.sleep(0.5)
    _run(manager.stop, check=False)  # it may not be running
    _wait_until(lambda: folder.running_gateway() is None)


def _is_working(folder: StateFolder) -> bool:
    if folder.running_gateway():
        with suppress(*UNUSABLE), closing(Index.look_at(folder.index)) as index:
            return bool(index.unfinished())
    return False


def _wait_until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def _run(argv: Argv, *, check: bool = True) -> bool:
    env = child_environment(["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"])
    try:
        with helper(resolve(argv, env), Path.home(), env, 2 * PATIENCE_S) as running:
            running.stdout.read()
            code, errors = running.finish()
    except ProgramError:
        raise Fatal(f"This system has no {argv[0]}. Start `{NAME} serve` some other way.") from None
    if code and check:
        raise Fatal(f"`{' '.join(argv)}` failed: {errors.strip()}")
    return code == 0
