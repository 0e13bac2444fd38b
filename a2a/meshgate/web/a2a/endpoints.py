"""The A2A endpoints. Their paths change while the hub runs, so they are routed ahead of Flask."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus

from meshgate.control.core import Core
from meshgate.errors import (
    InternalError,
    RateLimited,
    Refused,
    Unauthorized,
    Unavailable,
    VersionNotSupported,
    WrongVerb,
)
from meshgate.gateway.catalog import inbounds
from meshgate.gateway.operations import Item, Stream
from meshgate.gateway.tasks.intake import Call
from meshgate.storage.rows import Inbound
from meshgate.web import bodies
from meshgate.web.a2a.bindings import Binding, HttpJson, JsonRpc
from meshgate.web.access.origins import Environ
from meshgate.web.access.rules import Access, Caller
from meshgate.wire import a2a, protojson
from meshgate.wire.text import new_id

Headers = list[tuple[str, str]]

STREAM_HEADERS = [
    ("Content-Type", "text/event-stream"),
    ("Cache-Control", "no-store"),
    ("X-Accel-Buffering", "no"),
]

log = logging.getLogger("meshgate")


def refusal_headers(error: Refused) -> Headers:
    match error:
        case Unauthorized():
            return [("WWW-Authenticate", "Bearer")]
        case RateLimited():
            return [("Retry-After", str(error.retry_after))]
        case Unavailable():
            return [("Retry-After", "1")]
        case WrongVerb():
            return [("Allow", error.allow)]
    return []


def internal(error: BaseException) -> InternalError:
    """Logs a fault of ours, and gives what the caller is told."""
    error_id = new_id()[-12:]
    log.error("error=%s A request failed.", error_id, exc_info=error)
    return InternalError(f"The hub failed. Its log has the cause, under error={error_id}.")


def server_sent(binding: Binding, first: list[Item], stream: Stream) -> Iterator[bytes]:
    with closing(stream):
        yield binding.events(first)
        try:
            for items in stream:
                yield binding.events(items) or b": keep-alive\n\n"
        except Unavailable:  # a stream that ended cleanly would not be resumed
            raise bodies.cut_off() from None


class Endpoints:
    def __init__(self, core: Core, access: Access) -> None:
        self._access, self._store, self._stats = access, core.store, core.gateway.stats
        self._operations = core.gateway.operations.by_name
        self._max_body = core.settings.max_body_bytes
        self._rate = core.settings.requests_per_minute

    def serve(
        self, inbound: Inbound, path: str, environ: Environ
    ) -> tuple[str, Headers, bytes | Iterator[bytes]]:
        binding = JsonRpc(environ) if len(path) <= 1 else HttpJson(environ)
        status, headers = "200 OK", []
        try:
            call, request = self._admit(inbound, path, binding)
            if call.trace:
                name = "A2A-Extensions" if binding.version == "1.0" else "X-A2A-Extensions"
                headers.append((name, a2a.TRACE_EXTENSION))
            result = self._operations[binding.operation.name](call, request)
            if binding.operation.streams:
                return status, STREAM_HEADERS + headers, server_sent(binding, next(result), result)
            body = binding.answer(result)
        except Exception as error:
            refusal = error if isinstance(error, Refused) else internal(error)
            code, body = binding.refusal(refusal)
            status, headers = f"{code} {HTTPStatus(code).phrase}", refusal_headers(refusal)
            del refusal  # or it, its traceback and the request would wait for the garbage collector
        named = "a2a+json" in environ.get("CONTENT_TYPE", "") or "a2a+json" in environ.get("HTTP_ACCEPT", "")
        headers.append(("Content-Type", "application/a2a+json" if named else "application/json"))
        headers.append(("Content-Length", str(len(body))))
        return status, headers, body

    def _admit(self, inbound: Inbound, path: str, binding: Binding) -> tuple[Call, a2a.Proto]:
        """Checks size, rate, token, version and shape, in that order."""
        environ = binding.environ
        bodies.check_size(environ, self._max_body)
        caller = self._access.caller(environ)
        if self._rate:
            self._check_rate(caller)
        origin, name = caller.origin, caller.name
        try:
            owner = self._access.inbound_owner(caller, inbound)
        except Unauthorized:
            self._stats.auth_failure(inbound.id, origin.source)
            raise
        params = binding.read(path, self._max_body)
        self._stats.request(inbound.id, binding.operation.name, name, origin.source)
        versions = inbounds.preset_of(self._store.live, inbound).versions
        if binding.version not in versions:
            raise VersionNotSupported(
                f"This agent speaks A2A {' and '.join(versions)}, not {binding.version}."
            )
        trace = inbound.trace and a2a.TRACE_EXTENSION in _extensions(environ)
        last_event = environ.get("HTTP_LAST_EVENT_ID", "")
        call = Call(inbound, owner, name, origin.address, origin.base_url, binding.version, trace, last_event)
        return call, protojson.parse(params, binding.operation.request)

    def _check_rate(self, caller: Caller) -> None:
        if wait := math.ceil(self._store.bus.admit(caller.name, self._rate)):
            raise RateLimited(
                f"This caller may make {self._rate} requests a minute (requests_per_minute). "
                f"Try again in {wait} s.",
                retry_after=wait,
            )


def _extensions(environ: Environ) -> list[str]:
    asked = environ.get("HTTP_A2A_EXTENSIONS") or environ.get("HTTP_X_A2A_EXTENSIONS", "")
    return [uri.strip() for uri in asked.split(",")]
