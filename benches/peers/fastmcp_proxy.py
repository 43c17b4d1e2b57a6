"""FastMCP's proxy, at its cheapest: one session for all clients, plain JSON answers and no logs.

Usage: fastmcp_proxy.py PORT UPSTREAM_URL
"""

import asyncio
import logging
import sys

from fastmcp import Client
from fastmcp.server import create_proxy


async def serve(port: int, upstream_url: str) -> None:
    # Given a client that is not yet connected, the proxy would open a session for each request.
    async with Client(upstream_url) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1",
            port=port,
            json_response=True,
            show_banner=False,
            log_level="error",
            uvicorn_config={"access_log": False},
        )


logging.disable(logging.WARNING)
asyncio.run(serve(int(sys.argv[1]), sys.argv[2]))
