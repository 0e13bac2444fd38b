"""A2A's operations as a client sends them: JSON-RPC and HTTP+JSON, each in 1.0 and 0.3."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from meshgate.client.a2a.leniency import spelling
from meshgate.client.a2a.sse import read_events
from meshgate.client.http import urls
from meshgate.client.http.request import Deadline, Request
from meshgate.errors import Refused, RemoteError
from meshgate.wire import a2a, json, rpc, v03
from meshgate.wire.text import new_id

if TYPE_CHECKING:
    from meshgate.client.a2a.transport import RemoteAnswer, Transport

T = TypeVar("T")
Events = Iterator[tuple[a2a.StreamResponse, str]]  # each with the stream's last event id

_READS = ("GetTask", "ListTasks", "SubscribeToTask", "GetExtendedAgentCard")
_METHODS_03 = {operation: method for method, operation in v03.METHODS.items()}
_NOTHING = a2a.StreamResponse()


class ClientBinding:
    """Calls one interface of a card, with `headers` on each request."""

    def __init__(self, transport: "Transport", interface: a2a.Interface, headers: dict[str, str]) -> None:
        self.interface, self._transport, self._headers = interface, transport, headers
        self.is_03 = interface.protocol_version == "0.3"
        self._is_rest = interface.protocol_binding == "HTTP+JSON"

    def call(self, operation: str, params: a2a.Proto, kind: type[T], deadline: Deadline) -> T:
        answer = self._transport.request(self._request(operation, params), deadline)
        if not answer.is_stream:
            return self._parse(answer, answer.body, kind)
        with contextlib.closing(answer):  # a stream where one answer was due: it opens with that answer
            events = (event.data for event in read_events(answer.iter_content()) if event.data)
            return self._parse(answer, next(events, b""), kind)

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
            yield iter([(self._parse(answer, answer.body, a2a.StreamResponse), "")])
            return
        with contextlib.closing(answer):
            chunks = answer.iter_content()
            yield self._events(answer, chunks)
            answer.drain(chunks)

    def _events(self, answer: "RemoteAnswer", chunks: Iterator[bytes]) -> Events:
        """Events of a kind that we do not know are passed over, unless there are no others."""
        unknown, understood = b"", False
        for event in read_events(chunks):
            if event.data == b"[DONE]":
                break
            if not event.data:
                continue
            if (parsed := self._parse(answer, event.data, a2a.StreamResponse, in_stream=True)) == _NOTHING:
                unknown = event.data
            else:
                understood = True
                yield parsed, event.id.decode("latin-1")
        if unknown and not understood:
            raise answer.not_a2a("Its stream holds no task, message or update.", unknown)

    def _parse(self, answer: "RemoteAnswer", body: bytes, kind: type[T], in_stream: bool = False) -> T:
        """Either binding may wrap its result in JSON-RPC, or leave it bare."""

        def read(value: Any) -> T:
            error = value.get("error") if type(value) is dict else None
            if error or answer.status >= 300:
                raise answer.refusal(error)
            value = value.get("result", value) if type(value) is dict else value
            parsed = spelling.read(value, kind, rest_03=self._is_rest and self.is_03)
            if not in_stream and parsed == _NOTHING:
                raise Refused("It holds neither a task nor a message.")
            return parsed

        try:
            return self._transport.parse(body, read)
        except Refused as fault:
            text = str(fault).removeprefix("params: ")
            raise (answer.not_a2a(text, body) if answer.status < 300 else answer.refusal()) from None

    def _request(self, operation: str, params: a2a.Proto) -> Request:
        if self.is_03 and operation not in _METHODS_03:
            text = f"{urls.shown(self.interface.url)} speaks A2A 0.3, which has no {operation}."
            raise RemoteError(text, "unsupported_operation")
        verb, url, body = (self._rest if self._is_rest else self._json_rpc)(rpc.OPERATIONS[operation], params)
        headers = {
            "A2A-Version": self.interface.protocol_version,
            "Accept": "application/json",
        } | self._headers
        if body is None:
            return Request(verb, url, headers)
        headers["Content-Type"] = "application/json"
        return Request(verb, url, headers, json.encode(body), operation in _READS)

    def _json_rpc(self, operation: rpc.Operation, params: a2a.Proto) -> tuple[str, str, Any]:
        """The verb, the URL and the body."""
        if self.is_03:
            method, fields = _METHODS_03[operation.name], v03.request_out(params)
        else:
            method, fields = operation.name, self._fields(params)
        return (
            "POST",
            self.interface.url,
            {"jsonrpc": "2.0", "id": new_id(), "method": method, "params": fields},
        )

    def _rest(self, operation: rpc.Operation, params: a2a.Proto) -> tuple[str, str, Any]:
        fields, verb = self._fields(params), operation.verbs[0]
        path = operation.path.format(id=quote(fields.pop("id", ""), safe=""))
        tenant = fields.pop("tenant", "")
        if self.is_03:
            path = "/v1/card" if operation.name == "GetExtendedAgentCard" else f"/v1{path}"
            fields = v03.rest_request_out(params) if isinstance(params, a2a.SendMessageRequest) else fields
            verb = operation.verbs[-1]  # it subscribes by GET
        elif tenant:
            path = f"/{quote(tenant, safe='')}{path}"
        if verb == "POST":
            return verb, urls.below(self.interface.url, path), fields
        query = urlencode({name: "true" if value is True else value for name, value in fields.items()})
        return verb, urls.below(self.interface.url, path, query), None

    def _fields(self, params: a2a.Proto) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(params)
        return fields | {"tenant": self.interface.tenant} if self.interface.tenant else fields
