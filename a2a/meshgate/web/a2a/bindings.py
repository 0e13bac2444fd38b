"""JSON-RPC and HTTP+JSON: how each reads a request, and writes an answer, an error and a stream."""

import re
from typing import Any
from urllib.parse import parse_qsl

from meshgate.errors import (
    A2AError,
    InternalError,
    InvalidParams,
    InvalidRequest,
    MethodNotFound,
    Refused,
    VersionNotSupported,
    WrongVerb,
)
from meshgate.gateway.operations import Item
from meshgate.gateway.tasks import event_log
from meshgate.web import bodies
from meshgate.web.origins import Environ
from meshgate.wire import rpc, v03
from meshgate.wire.json import encode
from meshgate.wire.text import did_you_mean, quoted

_VERSION = re.compile(r"(1\.0|0\.3)(\.[0-9]+)?")


def _pattern(path: str) -> re.Pattern[str]:
    """A client chooses the id of a push configuration, so it may have a slash."""
    path = path.replace("Configs/{id}", "Configs/(?P<id>.+?)")
    return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path) + "/?")


_ROUTES = [(_pattern(operation.path), operation) for operation in rpc.OPERATIONS.values()]


class Binding:
    __slots__ = ("environ", "operation", "version")

    operation: rpc.Operation

    def __init__(self, environ: Environ) -> None:
        self.environ = environ
        self.version = "1.0"

    def read(self, path: str, limit: int) -> Any:
        """Sets `version` and `operation`, and returns the parameters in the ProtoJSON of 1.0."""
        raise NotImplementedError

    def answer(self, result: Any) -> bytes:
        raise NotImplementedError

    def refusal(self, error: Refused) -> tuple[int, bytes]:
        raise NotImplementedError

    def events(self, items: list[Item]) -> bytes:
        raise NotImplementedError

    def asked_version(self) -> str:
        asked = self.environ.get("HTTP_A2A_VERSION", "").strip()
        if not asked and self.environ["QUERY_STRING"]:
            asked = {key.lower(): value for key, value in self.query().items()}.get("a2a-version", "")
        if not asked or asked == "1.0":
            return str(asked)
        if known := _VERSION.fullmatch(asked):
            return known[1]
        raise VersionNotSupported(f"A2A-Version {quoted(asked)} is not supported. Use 1.0.")

    def query(self) -> dict[str, Any]:
        return dict(parse_qsl(self.environ["QUERY_STRING"]))


class JsonRpc(Binding):
    __slots__ = ("_id",)

    def __init__(self, environ: Environ) -> None:
        super().__init__(environ)
        self._id = b"null"

    def read(self, path: str, limit: int) -> Any:
        if self.environ["REQUEST_METHOD"] != "POST":
            raise WrongVerb(
                "JSON-RPC is posted here. The card is at /agent-card.json below this path.", allow="POST"
            )
        request = bodies.read_json(self.environ, limit)
        if type(request) is not dict:
            raise InvalidRequest("A JSON-RPC request is one object. Batches are not supported.")
        request_id, method, params = request.get("id"), request.get("method"), request.get("params")
        if request_id is not None and type(request_id) not in (str, int, float):
            raise InvalidRequest("id: must be a string, a number or null.", field="id")
        self._id = encode(request_id)
        asked = self.asked_version()
        if request.get("jsonrpc") != "2.0":
            raise InvalidRequest('jsonrpc: must be "2.0".', field="jsonrpc")
        if type(method) is not str:
            raise InvalidRequest("method: must be a string.", field="method")
        self.version = asked or ("0.3" if method in v03.METHODS else "1.0")
        name = method if self.version == "1.0" else v03.METHODS.get(method, "")
        if name not in rpc.OPERATIONS:
            raise MethodNotFound(
                f"A2A {self.version} has no method {quoted(method)}.{self._hint(method)}", field="method"
            )
        self.operation = rpc.OPERATIONS[name]
        if params is not None and type(params) is not dict:
            raise InvalidParams("params: must be an object.", field="params")
        return params or {} if self.version == "1.0" else v03.request_in(name, params or {})

    def answer(self, result: Any) -> bytes:
        result = result if self.version == "1.0" else v03.result_out(self.operation.name, result)
        return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (self._id, encode(result))

    def refusal(self, error: Refused) -> tuple[int, bytes]:
        status = 200 if isinstance(error, A2AError) and not isinstance(error, InternalError) else error.status
        return status, b'{"jsonrpc":"2.0","id":%b,"error":%b}' % (self._id, encode(rpc.rpc_error(error)))

    def events(self, items: list[Item]) -> bytes:
        if self.version == "0.3":
            name = self.operation.name
            items = [
                (seq, encode(v03.result_out(name, event_log.decode(body), last)), last)
                for seq, body, last in items
            ]
        line = b'id: %d\ndata: {"jsonrpc":"2.0","id":%b,"result":%b}\n\n'
        return b"".join([line % (seq, self._id, body) for seq, body, _ in items])

    def _hint(self, method: str) -> str:
        if method in rpc.OPERATIONS or method in v03.METHODS:
            return f" Send it with `A2A-Version: {'0.3' if method in v03.METHODS else '1.0'}`."
        return did_you_mean(method, rpc.OPERATIONS if self.version == "1.0" else v03.METHODS)


class HttpJson(Binding):
    __slots__ = ()

    def read(self, path: str, limit: int) -> Any:
        if self.asked_version() == "0.3":
            raise VersionNotSupported(
                "HTTP+JSON is served for A2A 1.0. For 0.3, post JSON-RPC to the endpoint."
            )
        in_path = self._route(path.encode("latin-1").decode(errors="replace"))
        if self.environ["REQUEST_METHOD"] != "POST":
            flags = {"true": True, "false": False}
            params = {
                key: flags.get(value.lower(), value)
                if key in ("includeArtifacts", "include_artifacts")
                else value
                for key, value in self.query().items()
            }
        else:
            params = bodies.read_json(self.environ, limit) if bodies.has_body(self.environ) else {}
        if type(params) is not dict:
            raise InvalidRequest("The body must be a JSON object.")
        params.pop("task_id", None)
        return params | in_path

    def answer(self, result: Any) -> bytes:
        return encode(result)

    def refusal(self, error: Refused) -> tuple[int, bytes]:
        return error.status, encode({"error": rpc.http_error(error)})

    def events(self, items: list[Item]) -> bytes:
        return b"".join([b"id: %d\ndata: %b\n\n" % (seq, body) for seq, body, _ in items])

    def _route(self, path: str) -> dict[str, str]:
        found = [(match, operation) for pattern, operation in _ROUTES if (match := pattern.fullmatch(path))]
        if not found:
            raise MethodNotFound(f"{quoted(path)} is not a route of A2A. To send, post to /message:send.")
        found = [(match, operation) for match, operation in found if operation.path == found[0][1].path]
        for match, operation in found:
            if self.environ["REQUEST_METHOD"] in operation.verbs:
                self.operation = operation
                return match.groupdict()
        verbs = ", ".join(verb for _, operation in found for verb in operation.verbs)
        raise WrongVerb(f"This route takes {verbs}.", allow=verbs)
