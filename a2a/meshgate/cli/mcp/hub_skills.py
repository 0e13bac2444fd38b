"""The skills of inbounds and outbounds, as the hub's own MCP route lists and calls them."""

from collections.abc import Callable, Sequence
from urllib.parse import urlencode

import msgspec

from meshgate.client.a2a.sse import read_events
from meshgate.client.http.connections import HttpCall
from meshgate.client.http.hub_api import HubApi
from meshgate.errors import HubUnreachable, Refused
from meshgate.wire import mcp
from meshgate.wire.mcp import Json

_SILENCE_SECONDS = 60.0  # the hub says something every 15


class _HubMessage(msgspec.Struct):
    result: Json | None = None
    error: Json | None = None
    params: Json = {}  # of a progress notification


class HubRequest:
    """One request, which another thread may cancel by hanging up. `inbounds` are those to offer."""

    def __init__(self, api: HubApi, inbounds: Sequence[str]) -> None:
        self._api, self._path = api, f"/v1/mcp?{urlencode({'inbound': inbounds or ['']}, doseq=True)}"
        self._call: HttpCall | None = None
        self._cancelled = False

    def list_tools(self) -> list[Json]:
        tools: list[Json] = self._send("tools/list", {}, {}, lambda _: None)["tools"]
        return tools

    def call_tool(self, params: Json, elicits: bool, on_progress: Callable[[str], object]) -> Json:
        """It always asks for progress, so that the answer begins at once and can be hung up on."""
        meta = {"progressToken": 1, mcp.CAPABILITIES_KEY: {"elicitation": {}} if elicits else {}}
        return self._send("tools/call", params, meta, on_progress)

    def cancel(self) -> None:
        self._cancelled = True
        if call := self._call:
            call.abort()

    def _send(self, method: str, params: Json, meta: Json, on_progress: Callable[[str], object]) -> Json:
        meta = {mcp.VERSION_KEY: mcp.VERSION, mcp.CAPABILITIES_KEY: {}} | meta
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        headers = {
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": mcp.VERSION,
            "Mcp-Method": method,
        } | ({"Mcp-Name": params["name"]} if "name" in params else {})
        with self._api.post_stream(self._path, body, headers, _SILENCE_SECONDS) as call:
            self._call = call
            try:
                result = None if self._cancelled else _result(call, on_progress)
            except msgspec.DecodeError:
                result = None
            finally:
                self._call = None
        if result is None:
            raise HubUnreachable("The hub broke off its answer. The call may or may not have run.")
        result.pop("_meta", None)  # which names the hub's server, not this one
        return result


def _result(call: HttpCall, on_progress: Callable[[str], object]) -> Json | None:
    streamed = call.headers.get("Content-Type", "").startswith("text/event-stream")
    result = None
    for body in (event.data for event in read_events(call.iter_content())) if streamed else [call.read()]:
        message = msgspec.json.decode(body, type=_HubMessage)
        if message.error:
            raise Refused(str(message.error.get("message")))
        if (result := message.result) is None:
            on_progress(str(message.params.get("message", "")))
    return result
