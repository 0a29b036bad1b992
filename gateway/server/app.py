"""The one place where everything is wired together, started and stopped."""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import psutil
import trio
from msgspec import Struct

from gateway import __version__
from gateway.actors.post import Post
from gateway.actors.runtime import Runtime
from gateway.actors.supervisor import Supervisor
from gateway.config import Config
from gateway.domain import events as ev
from gateway.errors import Refusal
from gateway.server.binding import mcp_server
from gateway.server.loopback import HttpServer
from gateway.server.routes import Routes
from gateway.server.signals import stop_requests
from gateway.store.folder import Address, fingerprint_of
from gateway.store.journal import Journal
from gateway.store.store import Store
from gateway.tools.dispatch import Dispatcher
from gateway.tools.registry import instructions, tools_for

REFUSALS_EVERY_S = 60


class Options(Struct, frozen=True):
    config: Config
    token: str | None  # None for no auth
    read_only: bool


class Core(Struct, frozen=True):
    journal: Journal
    supervisor: Supervisor
    dispatcher: Dispatcher


async def serve(
    store: Store,
    listener: socket.socket,
    options: Options,
    on_ready: Callable[[Address], None],
    on_event: Callable[[ev.Event], None],
) -> None:
    """Run until told to stop. Raises JournalFailed, in a group, if the log can't be written."""
    config, folder = options.config, store.folder
    address = Address(
        port=listener.getsockname()[1],
        key=secrets.token_urlsafe(32),
        pid=os.getpid(),
        created=psutil.Process().create_time(),
        folder=str(folder.root),
        version=__version__,
        config_sha256=config.sha256,
        read_only=options.read_only,
        token_fingerprint=options.token and fingerprint_of(options.token),
    )
    tokens = (options.token, address.key) if options.token else ()
    with stop_requests() as stop:
        async with open_core(
            store, options, tokens, stop, _started(address, config), on_event
        ) as core:
            guide = instructions(config.settings, read_only=options.read_only)
            routes = Routes(mcp_server(core.dispatcher, guide), tokens)
            http = HttpServer(routes, listener)
            async with routes.streamable.run(), trio.open_nursery() as serving:
                serving.start_soon(http.run)
                serving.start_soon(_keep_recording_refusals, core.journal, routes)
                await core.journal.keep(lambda: folder.announce(address))
                on_ready(address)
                await stop.wait()
                await core.supervisor.stop()  # first, so that waiting callers hear of it
                await http.drain()
                serving.cancel_scope.cancel()
            await _record_refusals(core.journal, routes)
            await core.journal.commit(ev.GatewayStopped())
            await core.journal.keep(lambda: folder.address_file.unlink(missing_ok=True))


@asynccontextmanager
async def open_core(
    store: Store,
    options: Options,
    tokens: tuple[str, ...],
    stop: trio.Event,
    first: ev.Event | None = None,
    on_event: Callable[[ev.Event], None] | None = None,
) -> AsyncIterator[Core]:
    """The gateway without HTTP, recovered and running. The journal outlives the actors."""
    journal = Journal(store, on_event)
    runtime = Runtime(options.config, journal, tokens)
    supervisor = Supervisor(runtime)
    posts = [Post(runtime, name) for name in runtime.settings.mailboxes]
    dispatcher = Dispatcher(
        runtime, supervisor, tools_for(runtime.settings, posts), read_only=options.read_only
    )
    async with trio.open_nursery() as recording:
        recording.start_soon(journal.run)
        try:
            if first:
                await journal.commit(first)
            for post in posts:
                if post.settings.send and not options.read_only:
                    with suppress(Refusal):  # the next send tries again, and says what is wrong
                        await post.deliver()
            async with trio.open_nursery() as acting:
                await acting.start(supervisor.run, stop)
                yield Core(journal, supervisor, dispatcher)
                await supervisor.stop()
        finally:
            journal.close()


def _started(address: Address, config: Config) -> ev.GatewayStarted:
    return ev.GatewayStarted(
        version=address.version,
        port=address.port,
        auth=address.auth,
        read_only=address.read_only,
        projects=tuple(config.settings.projects),
        config_sha256=config.sha256,
    )


async def _keep_recording_refusals(journal: Journal, routes: Routes) -> None:
    """In summary, and at most once a minute, so that a flood can't fill the disk."""
    while True:
        recorded = await _record_refusals(journal, routes)
        await trio.sleep(REFUSALS_EVERY_S if recorded else 1)


async def _record_refusals(journal: Journal, routes: Routes) -> bool:
    counts = dict(routes.refused)
    routes.refused.clear()
    if counts:
        await journal.commit(ev.RequestsRefused(counts))
    return bool(counts)
