"""Lines to copy, which call one inbound by each way in."""

from json import dumps
from shlex import quote
from typing import Any, NamedTuple
from urllib.parse import urlencode

from meshgate.web.panel import arguments

TOKEN = "MESHGATE_REMOTE_TOKEN"  # the variable from which each takes a token, as `meshgate call` does


class Snippet(NamedTuple):
    way: str
    lines: str


def ways_in(inbound: dict[str, Any], skill: dict[str, Any], places: dict[str, Any]) -> list[Snippet]:
    schema, named = skill.get("inputSchema"), skill.get("id")
    text = dumps(arguments.example(schema, schema), ensure_ascii=False) if schema else "hello"
    option = f" --skill {quote(named)}" if named else ""
    hub, model = places["hub"], inbound["id"]

    message = {"messageId": "ID", "role": "ROLE_USER", "parts": [{"text": text}]}
    naming = {"metadata": {"skill": named}} if named else {}
    send = {"message": message | naming}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send}
    chat = {"model": model, "messages": [{"role": "user", "content": text}]} | naming
    python = (
        "import os\n\nfrom meshgate import RemoteAgent\n\n"
        f"remote = RemoteAgent({inbound['cardUrl']!r}, os.environ.get({TOKEN!r}))\n"
        f"print(remote.send({text!r}{f', skill={named!r}' if named else ''}).text)"
    )
    mcp: dict[str, Any] = {"type": "http", "url": f"{hub}/mcp?{urlencode({'inbound': model})}"}
    if inbound["tokenState"] != "none":
        mcp["headers"] = {"Authorization": f"Bearer ${{{TOKEN}}}"}
    found = [
        Snippet("Command line", f"meshgate call {quote(inbound['cardUrl'])} {quote(text)}{option}"),
        Snippet("Python", python),
        Snippet("A2A (JSON-RPC)", _curl(hub + inbound["endpointPath"], rpc)),
        Snippet("A2A (HTTP+JSON)", _curl(f"{hub}{inbound['endpointPath']}/message:send", send)),
        Snippet("OpenAI API", _curl(f"{hub}/v1/chat/completions", chat)),
        Snippet("MCP", dumps({"mcpServers": {model: mcp}}, indent=2)),
    ]
    if "grpc" in places:
        found.append(Snippet("gRPC", f"target: {places['grpc']}\ntenant: {model}"))
    if "project" in places:
        asking = f"meshgate send {quote(places['project'])} {quote(text)} --to {quote(inbound['preset'])}"
        found.append(Snippet("Mesh", f"{asking}{option} --ask --hub {quote(hub)}"))
    return found


def _curl(url: str, body: dict[str, Any]) -> str:
    """Each run has its own message id, or the hub would take the second for a repeat."""
    fresh = "'" + '"$(date +%s)-$$-$RANDOM"' + "'"
    data = quote(dumps(body, ensure_ascii=False)).replace('"messageId": "ID"', f'"messageId": "{fresh}"', 1)
    token = f'-H "Authorization: Bearer ${TOKEN}"'
    return f"curl -s {quote(url)} {token} \\\n  -H 'Content-Type: application/json' \\\n  -d {data}"
