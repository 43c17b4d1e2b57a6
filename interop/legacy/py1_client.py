"""Usage: python py1_client.py URL TOOL...

A client on the Python SDK's 1.x. It calls each tool on one session, and prints "ok" or the error's message.
"""

import asyncio
import sys

from mcp import ClientSession, McpError
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, *tools: str) -> None:
    async with streamable_http_client(url) as (read, write, _), ClientSession(read, write) as session:
        await session.initialize()
        for tool in tools:
            try:
                await session.call_tool(tool)
                print("ok")
            except McpError as error:
                print(error.error.message)


asyncio.run(main(*sys.argv[1:]))
