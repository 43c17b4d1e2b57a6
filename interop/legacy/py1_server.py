"""Usage: python py1_server.py PORT|stdio

A legacy server on the Python SDK 1.x. Over HTTP it prints `listening on http://ADDR` and serves /mcp.
"""

import socket
import sys
from typing import Any

import uvicorn
from mcp.server.fastmcp import Context, FastMCP
from mcp.types import SamplingMessage, TextContent
from pydantic import BaseModel

server = FastMCP("py1-peer", log_level="WARNING")


class Person(BaseModel):
    name: str


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def fail() -> str:
    raise ValueError("as asked")


@server.tool()
async def work(ctx: Context[Any, Any, Any]) -> str:
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
        await ctx.warning(f"step {step}")
    return "done"


@server.tool()
async def ask_name(ctx: Context[Any, Any, Any]) -> str:
    answer = await ctx.elicit("What is your name?", Person)
    return f"hello {answer.data.name}" if answer.action == "accept" else answer.action


@server.tool()
async def ask_model(ctx: Context[Any, Any, Any]) -> str:
    question = SamplingMessage(role="user", content=TextContent(type="text", text="Say a word"))
    answer = await ctx.session.create_message([question], max_tokens=5, related_request_id=ctx.request_id)
    return str(answer.model)


@server.tool()
async def grow(ctx: Context[Any, Any, Any]) -> str:
    """Announces a tool, although this SDK declares `listChanged: false`."""
    server.add_tool(lambda: "new", name="newcomer")
    await ctx.session.send_tool_list_changed()
    return "grown"


@server.prompt()
def greet(name: str) -> str:
    return f"hello {name}"


@server.resource("note:///{title}")
def note(title: str) -> str:
    return f"about {title}"


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        server.run()
    else:
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
