"""Performs the calls that the gRPC process hands over, through the same door as those that come over HTTP."""

import socket
from collections.abc import Generator
from contextlib import closing
from typing import Any

from meshgate.control.core import Core
from meshgate.errors import InvalidParams, MethodNotFound, VersionNotSupported
from meshgate.grpc.frames import GrpcAnswer, GrpcCall, Listening
from meshgate.networks import address_of
from meshgate.storage.rows import Inbound
from meshgate.web.a2a.bindings import Binding
from meshgate.web.a2a.endpoints import Endpoints, as_refusal, refusal_headers
from meshgate.web.access.door import echoed_extensions
from meshgate.web.origins import Environ
from meshgate.wire import json, rpc
from meshgate.wire.text import quoted

_NAME_IT = "Set `tenant` to the one in the gRPC interface of the agent's card, which is its inbound's id."


class _GrpcBinding(Binding):
    __slots__ = ("_params",)

    def __init__(self, environ: Environ, call: GrpcCall) -> None:
        super().__init__(environ)
        self.operation, self._params = rpc.OPERATIONS[call.operation], call.params

    def read(self, path: str, limit: int) -> Any:
        if self.asked_version() == "0.3":
            raise VersionNotSupported("gRPC is served for A2A 1.0. For 0.3, use JSON-RPC.")
        json.check_cost(self._params)
        return json.decode(self._params)


class GrpcCalls:
    """`http_port` is the hub's own, for the URLs in answers when `base_url` is not set."""

    def __init__(self, core: Core, endpoints: Endpoints, where: Listening, http_port: int) -> None:
        self._core, self._endpoints, self._http_port = core, endpoints, http_port
        self._host = "" if where.host in ("0.0.0.0", "::") else where.host
        self._environ = {
            "QUERY_STRING": "",
            "SERVER_NAME": where.host,
            "SERVER_PORT": str(where.port),
            "wsgi.url_scheme": "https" if where.certfile else "http",
        }

    def answers(self, sent: GrpcCall) -> Generator[GrpcAnswer, None, None]:
        """One for a plain call; for a stream, one for each batch of events and one to end it."""
        try:
            binding = _GrpcBinding(self._environ_of(sent), sent)
            call, request = self._endpoints.admit(self._inbound(sent.tenant), "", binding)
            result = self._core.gateway.operations.perform(sent.operation, call, request)
            headers = echoed_extensions(call)
            if not binding.operation.streams:
                yield GrpcAnswer(sent.id, [json.encode(result)], True, headers)
                return
            with closing(result):
                for items in result:
                    yield GrpcAnswer(sent.id, [bytes(body) for _, body, _ in items], False, headers)
                    headers = []
            yield GrpcAnswer(sent.id, [])
        except Exception as error:
            yield GrpcAnswer(sent.id, [], error=_status(error))

    def _inbound(self, tenant: str) -> Inbound:
        live = self._core.store.live
        if tenant:
            if (inbound := live.get(Inbound, tenant)) and inbound.enabled:
                return inbound
            raise MethodNotFound(
                f"No enabled agent is the tenant {quoted(tenant)}. {_NAME_IT}", field="tenant"
            )
        enabled = [one for one in live.all(Inbound) if one.enabled]
        if len(enabled) != 1:
            raise InvalidParams(f"This hub has {len(enabled)} agents. {_NAME_IT}", field="tenant")
        return enabled[0]

    def _environ_of(self, call: GrpcCall) -> Environ:
        """The request as it would look had the gRPC caller itself made it over HTTP."""
        environ: Environ = self._environ.copy()
        for name, value in call.metadata:
            if "_" not in name:  # as over HTTP, or `x_forwarded_for` would pass for `x-forwarded-for`
                key = f"HTTP_{name.upper().replace('-', '_')}"
                environ[key] = f"{environ[key]},{value}" if key in environ else value
        peer, port = call.peer
        # grpcio does not tell which name the caller asked for.
        host = self._host or (
            peer if (known := address_of(peer)) and known.is_loopback else socket.gethostname()
        )
        environ["HTTP_HOST"] = f"[{host}]:{self._http_port}" if ":" in host else f"{host}:{self._http_port}"
        environ["REMOTE_ADDR"], environ["REMOTE_PORT"] = peer, str(port)
        environ.pop("HTTP_LAST_EVENT_ID", None)  # gRPC's events have no ids
        return environ


def _status(error: Exception) -> dict[str, Any]:
    refusal = as_refusal(error)
    status = rpc.http_error(refusal)
    if seconds := dict(refusal_headers(refusal)).get("Retry-After"):
        status["details"].append(
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{seconds}s"}
        )
    return status
