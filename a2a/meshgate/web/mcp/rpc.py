"""One JSON-RPC message of MCP: which revision it speaks, and how it is answered."""

import base64
import contextlib
from typing import Any

from meshgate import __version__
from meshgate.errors import BadRequest, InvalidParams, InvalidRequest, Refused
from meshgate.web.origins import Environ
from meshgate.wire import mcp
from meshgate.wire.json import encode
from meshgate.wire.mcp import Json
from meshgate.wire.text import quoted

SERVER = {"name": "meshgate", "version": __version__}
VERSIONS = [mcp.VERSION, *mcp.HANDSHAKE_VERSIONS]
ELICITS = ".elicits"  # ends a session's id if its client takes questions, so no hub need store that

_STATELESS_FIELDS = {"resultType": "complete", "_meta": {mcp.SERVER_KEY: SERVER}}
_CODES = {
    "JSON_PARSE": -32700,
    "INVALID_REQUEST": -32600,
    "METHOD_NOT_FOUND": -32601,
    "INVALID_PARAMS": -32602,
    "INTERNAL_ERROR": -32603,
    "header_mismatch": -32020,
    "unsupported_mcp_version": -32022,
}


class HeaderMismatch(BadRequest):
    code = "header_mismatch"


class UnsupportedMcpVersion(BadRequest):
    code = "unsupported_mcp_version"

    def __init__(self, requested: str) -> None:
        super().__init__(f"MCP {quoted(requested)} is not supported. Use one of {', '.join(VERSIONS)}.")
        self.data = {"supported": VERSIONS, "requested": requested[:80]}


class McpMessage:
    """A request, a notification (no `id`) or a client's response (no `method`)."""

    __slots__ = ("body", "elicits", "id", "meta", "method", "params", "session", "version")

    def __init__(self, body: Any) -> None:
        if type(body) is not dict:
            raise InvalidRequest("A JSON-RPC message is one object. Batches are not supported.")
        self.body, self.id = body, body.get("id")
        if "id" in body and type(self.id) not in (str, int):
            raise InvalidRequest("id: must be a string or a whole number.")
        self.version, self.session, self.elicits = "", "", False

    def read(self, environ: Environ) -> None:
        """Checks it against its headers. An error from here on can carry its id."""
        body = self.body
        self.method: str = body.get("method", "")
        responds = self.id is not None and ("result" in body or "error" in body)
        if body.get("jsonrpc") != "2.0" or type(self.method) is not str or not (self.method or responds):
            raise InvalidRequest('A request needs "jsonrpc": "2.0" and a method.')
        self.params = _object(body.get("params"), "params")
        self.meta = _object(self.params.get("_meta"), "params._meta")
        declared = environ.get("HTTP_MCP_PROTOCOL_VERSION", "")
        if mcp.VERSION_KEY in self.meta or (declared == mcp.VERSION and self.method != "initialize"):
            self._read_stateless(environ, declared)
        elif declared in ("", *mcp.HANDSHAKE_VERSIONS) or self.method == "initialize":
            self.version = declared if declared in mcp.HANDSHAKE_VERSIONS else mcp.HANDSHAKE_VERSIONS[-1]
            self.session = environ.get("HTTP_MCP_SESSION_ID", "")
            self.elicits = self.session.endswith(ELICITS)
        else:
            raise UnsupportedMcpVersion(declared)

    @property
    def stateless(self) -> bool:
        return self.version == mcp.VERSION

    def result(self, result: Json) -> bytes:
        if self.stateless:
            result = _STATELESS_FIELDS | result
        elif self.version == "2025-03-26" and "content" in result:  # which has no links to resources
            result["content"] = [one for one in result["content"] if one["type"] != "resource_link"]
        return encode({"jsonrpc": "2.0", "id": self.id, "result": result})

    def _read_stateless(self, environ: Environ, declared: str) -> None:
        if self.id is not None:  # the revision asks nothing of a notification's headers
            version = self.meta.get(mcp.VERSION_KEY)
            if type(version) is not str or type(self.meta.get(mcp.CAPABILITIES_KEY)) is not dict:
                raise InvalidParams(f"params._meta: needs {mcp.VERSION_KEY} and {mcp.CAPABILITIES_KEY}.")
            _match("MCP-Protocol-Version", declared, version)
            if version != mcp.VERSION:
                raise UnsupportedMcpVersion(version)
            _match("Mcp-Method", environ.get("HTTP_MCP_METHOD"), self.method)
            if self.method == "tools/call" and "name" in self.params:
                _match("Mcp-Name", _unwrapped(environ.get("HTTP_MCP_NAME")), self.params["name"])
            self.elicits = mcp.can_elicit(self.meta[mcp.CAPABILITIES_KEY])
        self.version = mcp.VERSION


def error_response(request_id: str | int | None, error: Refused) -> bytes:
    """An error that JSON-RPC has no code for has its HTTP status as its code."""
    about: Json = {"code": _CODES.get(error.code, error.status), "message": str(error)}
    if isinstance(error, UnsupportedMcpVersion):
        about["data"] = error.data
    return encode({"jsonrpc": "2.0", "id": request_id, "error": about})


def _object(value: Any, field: str) -> Json:
    if value is not None and type(value) is not dict:
        raise InvalidParams(f"{field}: must be an object.")
    return value or {}


def _match(header: str, sent: str | None, expected: object) -> None:
    if sent != expected:
        raise HeaderMismatch(f"The header {header} must be {quoted(str(expected))}, as in the body.")


def _unwrapped(value: str | None) -> str | None:
    """A header's value that is not plain ASCII is written `=?base64?...?=`."""
    if value and value.startswith("=?base64?") and value.endswith("?="):
        with contextlib.suppress(ValueError):
            return base64.b64decode(value[9:-2], validate=True).decode()
    return value
