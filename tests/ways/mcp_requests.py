"""MCP requests written by hand, in the revision of 2026 and in those of 2025."""

import requests

NEWEST = "2026-07-28"
VERSION, CAPABILITIES = (
    f"io.modelcontextprotocol/{key}" for key in ("protocolVersion", "clientCapabilities")
)
SHOUT = {"name": "shout__chat", "arguments": {"prompt": "hi"}}


def stateless(method, params=None, capabilities=None):
    params = (params or {}) | {"_meta": {VERSION: NEWEST, CAPABILITIES: capabilities or {}}}
    headers = {"MCP-Protocol-Version": NEWEST, "Mcp-Method": method, "Mcp-Name": params.get("name", "")}
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers


def post(hub, body, headers=None, query="", **options):
    return requests.post(f"{hub.url}/mcp{query}", json=body, headers=headers, timeout=60, **options)


def session(hub, version="2025-11-25", **capabilities):
    params = {"protocolVersion": version, "capabilities": capabilities}
    answer = post(hub, {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
    agreed = answer.json()["result"]["protocolVersion"]
    return hub.admin | {"Mcp-Session-Id": answer.headers["Mcp-Session-Id"], "MCP-Protocol-Version": agreed}


def request(method, params=None, **fields):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}} | fields
