"""Serving HTTP on 127.0.0.1 and to nobody else, with hypercorn's trio worker."""

import errno
import logging
import re
import socket
import sys
from contextlib import suppress
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.errors import Fatal

if sys.platform != "win32":
    import resource

logger = logging.getLogger(__name__)

IDLE_S = 30  # for a request's headers to arrive, and for a client to take each piece of a reply
MAX_CONNECTIONS = 900
DRAIN_S = 1  # for calls in flight when the server stops

_LOCAL = r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?"
_LOCAL_HOST = re.compile(_LOCAL, re.IGNORECASE)
_LOCAL_ORIGIN = re.compile(f"https?://{_LOCAL}", re.IGNORECASE)


def foreign_header(headers: Headers) -> str | None:
    """Return "host" or "origin" if that header shows that a web page sent the request."""
    hosts = headers.getlist("host")
    if len(hosts) != 1 or not _LOCAL_HOST.fullmatch(hosts[0]):
        return "host"
    return None if all(map(_LOCAL_ORIGIN.fullmatch, headers.getlist("origin"))) else "origin"


def bind(port: int) -> socket.socket:
    """Return a socket that listens on 127.0.0.1, or raise Fatal if the port can't be had."""
    listener = socket.socket()
    if sys.platform == "win32":
        # There, SO_REUSEADDR would let a second server take the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
    else:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # macOS allows 256 open files at first, and connections must not use up the log's share.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    try:
        listener.bind(("127.0.0.1", port))
        listener.listen(512)
    except OSError as error:
        listener.close()
        problem = (
            "is in use" if error.errno == errno.EADDRINUSE else f"is refused ({error.strerror})"
        )
        raise Fatal(f"Port {port} {problem}. Choose another with --port.") from None
    return listener


class HttpServer:
    """Serves an ASGI app, with a limit on connections and on the time that a write may take.

    It accepts connections itself, because `hypercorn.trio.serve` has neither limit: a client that
    stopped reading would hold its connection, and the shutdown, for ever.
    """

    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        self._inner = app
        self._app = ASGIWrapper(self._run_app)  # type: ignore[arg-type]  # two spellings of one interface
        self._listener = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
        self._config = Config()
        self._config.errorlog = logger
        self._config.keep_alive_timeout = IDLE_S
        self._config.keep_alive_max_requests = sys.maxsize
        self._config.include_server_header = False
        self._config.max_app_queue_size = 2
        self._context = WorkerContext(None)
        self._streams: dict[trio.SocketStream, int] = {}  # oldest first, each with its port
        self._answering: set[int] = set()  # the ports whose whole request is in

    async def run(self) -> None:
        """Serve until cancelled, then close every connection."""
        async with trio.open_nursery() as connections:
            try:
                await trio.serve_listeners(
                    self._serve, [self._listener], handler_nursery=connections
                )
            finally:
                for stream in self._streams:
                    stream.socket.close()

    async def drain(self) -> None:
        """Wait briefly for the replies that are being sent."""
        await self._context.terminated.set()
        with trio.move_on_after(DRAIN_S):
            while self._streams:  # noqa: ASYNC110
                await trio.sleep(0.01)

    async def _serve(self, stream: trio.SocketStream) -> None:
        try:
            self._make_room()
            self._streams[stream] = stream.socket.getpeername()[1]
            limited: Any = _StreamWithSendTimeout(stream)
            await TCPServer(self._app, self._config, self._context, ConnectionState({}), limited)
        except Exception:
            logger.debug("A connection failed", exc_info=True)
        finally:
            self._streams.pop(stream, None)

    def _make_room(self) -> None:
        """Drop the oldest connection that is idle or slow, so that a new one always gets in."""
        if len(self._streams) >= MAX_CONNECTIONS:
            idle = (stream for stream, port in self._streams.items() if port not in self._answering)
            oldest = next(idle, next(iter(self._streams)))
            del self._streams[oldest]
            oldest.socket.close()

    async def _run_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the app on one request, and track whether all of the request has arrived."""
        port = scope["client"][1]

        async def receive_and_track() -> Message:
            message = await receive()
            if not message.get("more_body"):
                self._answering.add(port)
            return message

        async def discard() -> None:
            while (await receive()).get("type") == "http.request":
                pass

        async def send_and_discard_rest(message: Message) -> None:
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if port in self._answering or not is_last:
                return await send(message)
            # A refusal leaves the body unread, and hypercorn would wait for room in its queue.
            async with trio.open_nursery() as nursery:
                nursery.start_soon(discard)
                await send(message)
                nursery.cancel_scope.cancel()
            return None

        try:
            await self._inner(scope, receive_and_track, send_and_discard_rest)
        finally:
            self._answering.discard(port)


class _StreamWithSendTimeout:
    """Wraps a stream, and closes it if the client stops reading."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self.socket = stream.socket
        self.receive_some = stream.receive_some
        self.send_eof = stream.send_eof
        self.aclose = stream.aclose

    async def send_all(self, data: bytes) -> None:
        with trio.move_on_after(IDLE_S):
            return await self._stream.send_all(data)
        self.socket.close()
        raise trio.BrokenResourceError
