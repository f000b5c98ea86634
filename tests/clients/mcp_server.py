"""An MCP server on the official SDK, with its tools in pages: mcp_server.py --port P."""

import argparse

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server

PAGE = 10
TOOLS = [
    types.Tool(
        name=f"tool_{number}",
        description=f"Does job {number}.",
        input_schema={"type": "object", "properties": {"text": {"type": "string"}}},
    )
    for number in range(25)
]


async def list_tools(_context, params):
    start = int(params.cursor) if params and params.cursor else 0
    end = start + PAGE
    cursor = str(end) if end < len(TOOLS) else None
    return types.ListToolsResult(tools=TOOLS[start:end], next_cursor=cursor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    app = Server(
        "paged", version="1.0.0", on_list_tools=list_tools
    ).streamable_http_app()
    uvicorn.run(app, host="127.0.0.1", port=parser.parse_args().port)
