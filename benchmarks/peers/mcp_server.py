"""The official Python MCP server, with one tool that repeats what it hears.

Usage: mcp_server.py PORT [tuned]
"""

import sys

import uvicorn
from mcp.server import MCPServer


def chat(prompt: str) -> str:
    """Repeats what it hears."""
    return prompt


async def chat_on_the_loop(prompt: str) -> str:
    """Repeats what it hears."""
    return prompt


port, *tuned = sys.argv[1:]
server = MCPServer("bench", log_level="ERROR")
if tuned:
    server.add_tool(chat_on_the_loop, name="bench__chat", structured_output=False)
    app = server.streamable_http_app(json_response=True, stateless_http=True)
else:
    server.add_tool(chat, name="bench__chat")
    app = server.streamable_http_app()
uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", log_level="error", access_log=False)
