"""A2A's operations as a client sends them: JSON-RPC in 1.0 and 0.3, and HTTP+JSON."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from meshgate.client.a2a import failures
from meshgate.client.a2a.sse import read_events
from meshgate.client.http import urls
from meshgate.client.http.request import Deadline, Request
from meshgate.errors import Refused, RemoteError
from meshgate.wire import a2a, json, protojson, rpc, v03
from meshgate.wire.text import new_id

if TYPE_CHECKING:
    from meshgate.client.a2a.transport import RemoteAnswer, Transport

T = TypeVar("T")
Events = Iterator[tuple[a2a.StreamResponse, str]]  # each with the stream's last event id

_READS = ("GetTask", "ListTasks", "SubscribeToTask")
_METHODS_03 = {operation: method for method, operation in v03.METHODS.items()}


class ClientBinding:
    """Calls one interface of a card."""

    def __init__(self, transport: "Transport", interface: a2a.Interface) -> None:
        self.interface = interface
        self._transport = transport

    def call(self, operation: str, params: a2a.Proto, kind: type[T], deadline: Deadline) -> T:
        answer = self._transport.request(self._request(operation, params), deadline)
        answer.close()
        return self._parse(operation, answer, answer.body, kind)

    @contextlib.contextmanager
    def stream(
        self, operation: str, params: a2a.Proto, deadline: Deadline, after: str = ""
    ) -> Iterator[Events]:
        request = self._request(operation, params)
        request.headers["Accept"] = "text/event-stream"
        if after:
            request.headers["Last-Event-ID"] = after
        answer = self._transport.request(request, deadline)
        if not answer.is_stream:
            yield iter([(self._parse(operation, answer, answer.body, a2a.StreamResponse), "")])
            return
        with contextlib.closing(answer):
            chunks = answer.iter_content()
            yield (
                (self._parse(operation, answer, event.data, a2a.StreamResponse), event.id.decode("latin-1"))
                for event in read_events(chunks)
                if event.data
            )
            answer.drain(chunks)

    def _request(self, operation: str, params: a2a.Proto) -> Request:
        verb, url, body = self._encode(rpc.OPERATIONS[operation], params)
        headers = {"A2A-Version": self.interface.protocol_version, "Accept": "application/json"}
        if body is None:
            return Request(verb, url, headers)
        headers["Content-Type"] = "application/json"
        return Request(verb, url, headers, json.encode(body), operation in _READS)

    def _parse(self, operation: str, answer: "RemoteAnswer", body: bytes, kind: type[T]) -> T:
        succeeded = answer.status < 300
        try:
            value = json.decode(body)
            error = value.get("error") if type(value) is dict else None
            if error or not succeeded:
                raise answer.refusal(error)
            return protojson.parse(self._result(operation, value), kind)
        except Refused as fault:
            text = str(fault).removeprefix("params: ")
            raise (failures.not_a2a(answer.request.url, text) if succeeded else answer.refusal()) from None

    def _fields(self, params: a2a.Proto) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(params)
        return fields | {"tenant": self.interface.tenant} if self.interface.tenant else fields

    def _encode(self, operation: rpc.Operation, params: a2a.Proto) -> tuple[str, str, Any]:
        """The verb, the URL and the body."""
        raise NotImplementedError

    def _result(self, operation: str, value: Any) -> Any:
        """The 1.0 ProtoJSON in a successful answer."""
        return value


class JsonRpcClient(ClientBinding):
    def _encode(self, operation: rpc.Operation, params: a2a.Proto) -> tuple[str, str, Any]:
        return self._envelope(operation.name, self._fields(params))

    def _envelope(self, method: str, params: dict[str, Any]) -> tuple[str, str, Any]:
        return (
            "POST",
            self.interface.url,
            {"jsonrpc": "2.0", "id": new_id(), "method": method, "params": params},
        )

    def _result(self, operation: str, value: Any) -> Any:
        if type(value) is not dict or "result" not in value:
            raise Refused("It has neither a JSON-RPC result nor an error.")
        return value["result"]


class JsonRpc03Client(JsonRpcClient):
    def _encode(self, operation: rpc.Operation, params: a2a.Proto) -> tuple[str, str, Any]:
        if operation.name not in _METHODS_03:
            text = f"{urls.shown(self.interface.url)} speaks A2A 0.3, which has no {operation.name}."
            raise RemoteError(text, "unsupported_operation")
        return self._envelope(_METHODS_03[operation.name], v03.request_out(params))

    def _result(self, operation: str, value: Any) -> Any:
        return v03.result_in(operation, super()._result(operation, value))


class RestClient(ClientBinding):
    def _encode(self, operation: rpc.Operation, params: a2a.Proto) -> tuple[str, str, Any]:
        fields = self._fields(params)
        path = operation.path.format(id=quote(fields.pop("id", ""), safe=""))
        if tenant := fields.pop("tenant", ""):
            path = f"/{quote(tenant, safe='')}{path}"
        if operation.verbs[0] == "POST":
            return "POST", urls.below(self.interface.url, path), fields
        query = urlencode({name: "true" if value is True else value for name, value in fields.items()})
        return operation.verbs[0], urls.below(self.interface.url, path, query), None


def bind(transport: "Transport", interface: a2a.Interface) -> ClientBinding:
    if interface.protocol_binding == "HTTP+JSON":
        return RestClient(transport, interface)
    return (JsonRpc03Client if interface.protocol_version == "0.3" else JsonRpcClient)(transport, interface)
