"""The official Python MCP server, with one tool that repeats what it hears. Usage: mcp_server.py PORT"""

import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("bench", log_level="ERROR")


@server.tool(name="bench__chat", structured_output=False)
async def chat(prompt: str) -> str:
    """Repeats what it hears."""
    return prompt


app = server.streamable_http_app(json_response=True, stateless_http=True)
uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", log_level="error", access_log=False)
