"""The A2A endpoints. Their paths change while the hub runs, so they are routed ahead of Flask."""

import logging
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
    WrongVerb,
)
from meshgate.gateway.access.admission import Call
from meshgate.gateway.operations import Item, Stream
from meshgate.storage.rows import Inbound
from meshgate.web import bodies
from meshgate.web.a2a.bindings import Binding, HttpJson, JsonRpc
from meshgate.web.access.door import Door, echoed_extensions
from meshgate.web.origins import Environ, Origins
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
        case Unavailable() if error.status == 503 and error.retry_after:
            return [("Retry-After", str(error.retry_after))]
        case WrongVerb():
            return [("Allow", error.allow)]
    return []


def internal(error: BaseException) -> InternalError:
    """Logs a fault of ours, and gives what the caller is told."""
    error_id = new_id()[-12:]
    log.error("error=%s A request failed.", error_id, exc_info=error)
    return InternalError(f"The hub failed. Its log has the cause, under error={error_id}.")


def as_refusal(error: Exception) -> Refused:
    return error if isinstance(error, Refused) else internal(error)


def server_sent(binding: Binding, first: list[Item], stream: Stream) -> Iterator[bytes]:
    with closing(stream):
        yield binding.events(first)
        try:
            for items in stream:
                yield binding.events(items) or b": keep-alive\n\n"
        except Unavailable:  # a stream that ended cleanly would not be resumed
            raise bodies.cut_off() from None


class Endpoints:
    def __init__(self, core: Core, origins: Origins) -> None:
        self._core, self._door, self._max_body = core, Door(core, origins), core.settings.max_body_bytes

    def serve(
        self, inbound: Inbound, path: str, environ: Environ
    ) -> tuple[str, Headers, bytes | Iterator[bytes]]:
        binding = JsonRpc(environ) if len(path) <= 1 else HttpJson(environ)
        status, headers = "200 OK", []
        try:
            call, request = self.admit(inbound, path, binding)
            headers += echoed_extensions(call)
            result = self._core.gateway.operations.perform(binding.operation.name, call, request)
            if binding.operation.streams:
                return status, STREAM_HEADERS + headers, server_sent(binding, next(result), result)
            body = binding.answer(result)
        except Exception as error:
            refusal = as_refusal(error)
            code, body = binding.refusal(refusal)
            status, headers = f"{code} {HTTPStatus(code).phrase}", refusal_headers(refusal)
            del refusal  # or it, its traceback and the request would wait for the garbage collector
        named = "a2a+json" in environ.get("CONTENT_TYPE", "") or "a2a+json" in environ.get("HTTP_ACCEPT", "")
        headers.append(("Content-Type", "application/a2a+json" if named else "application/json"))
        headers.append(("Content-Length", str(len(body))))
        return status, headers, body

    def admit(self, inbound: Inbound, path: str, binding: Binding) -> tuple[Call, a2a.Proto]:
        """Checks size, rate, token, version and shape, in that order."""
        environ = binding.environ
        bodies.check_size(environ, self._max_body)
        call = self._door.admit(environ, inbound)
        params = binding.read(path, self._max_body)
        last_event_id = environ.get("HTTP_LAST_EVENT_ID", "")
        if binding.version != call.version or last_event_id:
            call = call._replace(version=binding.version, last_event_id=last_event_id)
        return call, protojson.parse(params, binding.operation.request)
