"""The HTTP surface: four routes, and who may use them."""

import hmac
from collections import Counter
from functools import partial
from typing import Any

import trio
from mcp.server import Server
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.server.bodies import MAX_BODY_BYTES, BoundedBodies
from gateway.server.loopback import foreign_header

MAX_EVENT_STREAMS = 64
_UNREADABLE = {400: "bad_request", 408: "slow_body", 413: "large_body", 503: "busy"}


class Routes:
    """An ASGI app. `tokens` is empty when there is no auth."""

    def __init__(self, server: Server[Any], tokens: tuple[str, ...]) -> None:
        self.refused: Counter[str] = Counter()
        self._server = server
        self._tokens = [token.encode() for token in tokens]
        self.streamable = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=MAX_BODY_BYTES
        )
        self._sse = SseServerTransport("/messages/", max_request_body_size=MAX_BODY_BYTES)
        self._event_streams: list[trio.CancelScope] = []
        bounded = BoundedBodies()
        self._guarded: dict[str, ASGIApp] = {
            "/mcp": partial(bounded, self.streamable.handle_request),
            "/sse": self._event_stream,
            "/messages": partial(bounded, self._sse.handle_post_message),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if reason := _UNREADABLE.get(message.get("status", 0)):
                self.refused[reason] += 1
            await send(message)

        if scope["type"] == "http":
            await self._route(scope)(scope, receive, counting)

    def _route(self, scope: Scope) -> ASGIApp:
        headers, path = Headers(scope=scope), scope["path"].removesuffix("/")
        if header := foreign_header(headers):
            status = 421 if header == "host" else 403
            return self._refuse(f"foreign_{header}", status, f"This {header} is not allowed.")
        if path == "/health":
            return JSONResponse({"status": "ok"})
        if path not in self._guarded:
            # Never 401: the tunnel would take that for a server that wants OAuth.
            return JSONResponse({"error": "Not found. The MCP endpoint is /mcp."}, 404)
        if self._tokens and not self._has_token(headers):
            response = self._refuse("bad_token", 401, "Send `Authorization: Bearer TOKEN`.")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if path == "/sse" and scope["method"] != "GET":
            return Response(status_code=405, headers={"Allow": "GET"})
        return self._guarded[path]

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        token = offered.strip().encode("latin-1")
        return scheme.lower() == "bearer" and any(
            hmac.compare_digest(token, known) for known in self._tokens
        )

    def _refuse(self, reason: str, status: int, message: str) -> Response:
        self.refused[reason] += 1
        return JSONResponse({"error": message}, status)

    async def _event_stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        """An abandoned stream looks like a quiet one, so at the limit the oldest gives way."""
        with trio.CancelScope() as stream:
            self._event_streams.append(stream)
            for oldest in self._event_streams[:-MAX_EVENT_STREAMS]:
                oldest.cancel()
            try:
                async with self._sse.connect_sse(scope, receive, send) as (incoming, outgoing):
                    options = self._server.create_initialization_options()
                    await self._server.run(incoming, outgoing, options)
            finally:
                self._event_streams.remove(stream)
