"""An MCP client for the running gateway, for `call` and `doctor`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from gateway import NAME, __version__


@asynccontextmanager
async def connect(url: str, token: str) -> AsyncIterator[Client]:
    """Yield a client that is connected to the gateway at `url`."""
    headers = {"Authorization": f"Bearer {token}"}
    # A proxy named in the environment must not see the token.
    async with httpx2.AsyncClient(headers=headers, timeout=75, trust_env=False) as http:
        transport = streamable_http_client(url, http_client=http)
        name = types.Implementation(name=NAME, version=__version__)
        async with Client(transport, client_info=name) as client:
            yield client
