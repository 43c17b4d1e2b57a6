"""Usage: python fastmcp_server.py PORT

A server on FastMCP, which speaks both eras. It prints `listening on http://ADDR` and serves /mcp.
"""

import socket
import sys

import uvicorn
from fastmcp import Context, FastMCP

server = FastMCP("fastmcp-peer")


@server.tool
def add(a: int, b: int) -> int:
    return a + b


@server.tool
def fail() -> str:
    raise ValueError("as asked")


@server.tool
async def work(ctx: Context) -> str:
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
        await ctx.warning(f"step {step}")
    return "done"


@server.prompt
def greet(name: str) -> str:
    return f"hello {name}"


@server.resource("note:///{title}")
def note(title: str) -> str:
    return f"about {title}"


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(server.http_app(), log_level="warning")).run([listener])
