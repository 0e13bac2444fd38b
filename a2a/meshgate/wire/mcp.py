"""Tools and their results in MCP, as plain JSON. `/mcp` and `meshgate mcp` both give these."""

import base64
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from meshgate.wire.a2a import Part

VERSION = "2026-07-28"  # stateless: each request carries its version and the client's capabilities
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")  # they begin with `initialize`
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"

Json = dict[str, Any]


def tool_definition(tool: Any) -> Json:
    """Of a `ToolSpec` or a `Tool`."""
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}


def tool_result(text: str, files: Iterable[Part] = (), *, failed: bool = False) -> Json:
    """Of the parts, only files are added: the text has the data and the links."""
    blocks = [_file_block(part) for part in files if part.raw is not None or part.url is not None]
    return {"content": [text_block(text), *blocks], "isError": failed}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def can_elicit(capabilities: Any) -> bool:
    """Whether a client can put a form to its user. An empty `elicitation` means that it can."""
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def _file_block(part: Part) -> Json:
    media_type, name = part.media_type or "application/octet-stream", part.filename or "file"
    if part.raw is None:
        return {"type": "resource_link", "name": name, "uri": part.url, "mimeType": media_type}
    content, kind = base64.b64encode(part.raw).decode(), media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "data": content, "mimeType": media_type}
    resource = {"uri": f"attachment:///{quote(name, safe='')}", "blob": content, "mimeType": media_type}
    return {"type": "resource", "resource": resource}
