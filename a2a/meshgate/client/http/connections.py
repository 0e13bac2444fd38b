"""The one HTTP stack, for hubs and remote agents: pooled connections, proxies, deadlines and size limits.

A socket's own timeout starts again with every byte, so a peer that drips could hold a call for ever.
So each read and write is given only the time that its call has left.
"""

import functools
import http.client
import io
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict

from meshgate import __version__
from meshgate.client.http import urls
from meshgate.client.http.request import OUTCOME_UNKNOWN, Deadline, Request
from meshgate.errors import OutcomeUnknown, RemoteError, RemoteTimeout
from meshgate.wire.text import quoted
from meshgate.ws.tls import tls_context

MAX_IDLE_CONNECTIONS = 256
_WRITE_BYTES = 16 << 10  # one TLS record
_YIELD_SECONDS = 0.005
_LINGER_SECONDS = 0.05  # how long the end of a finished stream is waited for, to keep its connection
_NETWORK_ERRORS = (OSError, urllib3.exceptions.HTTPError)

_current: ContextVar["HttpCall"] = ContextVar("call")


class Connections(HTTPAdapter):
    """A pool of connections, safe to share between threads."""

    def __init__(self) -> None:
        super().__init__(pool_maxsize=MAX_IDLE_CONNECTIONS)
        self.proxies_for = functools.lru_cache(_proxies)  # reading the environment costs more than a request

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """requests calls this to set up `conn`, a host's pool, before each request."""
        conn.ConnectionCls = _with_deadline(type(conn).ConnectionCls)
        if url.startswith("https"):
            conn.conn_kw["ssl_context"] = tls_context()


class HttpCall:
    """Sends a request, and holds its response with the body still unread. Failures are `RemoteError`s."""

    def __init__(self, connections: Connections, request: Request, deadline: Deadline) -> None:
        self.request, self.deadline = request, deadline
        self.sent = False  # the whole request has been written
        _current.set(self)
        with request.body.open("rb") if isinstance(request.body, Path) else nullcontext(request.body) as body:
            try:
                self._response = self._send(connections, body)
            except RemoteError:  # from an auth object. A RemoteTimeout is an OSError too.
                raise
            except _NETWORK_ERRORS as error:
                raise self._failure(error) from error
        self.status, self.headers = self._response.status_code, self._response.headers

    def retry_after(self) -> float | None:
        """The seconds to wait, if the server stored nothing and asks for the request again.

        A 503 counts only with the header, since a proxy may give a bare one for a request that did run.
        """
        asked = self.headers.get("Retry-After")
        if self.status != 429 and not (self.status == 503 and asked):
            return None
        with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            return urllib3.Retry().parse_retry_after(asked or "")
        return 0

    def read(self) -> bytes:
        return b"".join(self.iter_content())

    def iter_content(self, size: int = 64 << 10) -> Iterator[bytes]:
        total, limit = 0, self.request.limit
        try:
            while chunk := self._response.raw.read1(size, decode_content=True):
                total += len(chunk)
                if total > limit:
                    text = f"The answer of {urls.shown(self.request.url)} is too large"
                    raise RemoteError(f"{text}: over {limit >> 20} MiB. Ask it for less.", "too_large")
                yield chunk
        except _NETWORK_ERRORS as error:
            raise self._failure(error) from error
        finally:
            self.close()

    def drain(self, chunks: Iterator[bytes]) -> None:
        """Reads on to a stream's end if that comes at once, so that its connection can be used again."""
        self.deadline = Deadline(_LINGER_SECONDS)
        with suppress(RemoteError):
            for _ in chunks:
                pass

    def abort(self) -> None:
        """From any thread: ends a read that waits, and hangs up."""
        with suppress(OSError, ValueError, RuntimeError):  # it is closed already
            self._response.raw.shutdown()

    def close(self) -> None:
        self._response.close()

    def _send(self, connections: Connections, body: Any) -> requests.Response:
        request, prepared = self.request, requests.PreparedRequest()
        prepared.method, prepared.url, prepared.body = request.verb, request.url, body
        prepared.headers = CaseInsensitiveDict({"User-Agent": f"meshgate/{__version__}"} | request.headers)
        prepared.prepare_content_length(body)
        if request.auth:
            prepared.prepare_cookies({})
            prepared.prepare_auth(request.auth)
            self.sent = False  # whatever it sent to get a token
        proxies = connections.proxies_for(urls.origin_of(request.url))
        options: dict[str, Any] = {
            "stream": True,
            "timeout": self.deadline.connect_timeout(),
            "proxies": proxies,
        }
        response = connections.send(prepared, **options)
        for hook in prepared.hooks["response"]:  # an auth object's, which may answer a 401
            again = hook(response, **options)
            response = response if again is None else again
        return response

    def _failure(self, error: BaseException) -> RemoteError:
        error = root_cause(error)
        where = urls.shown(self.request.url)
        unknown = OUTCOME_UNKNOWN if self.sent and not self.request.only_reads else ""
        if isinstance(error, TimeoutError) and (self.sent or not self.deadline.per_read):
            text = f"{where} did not answer within the timeout of {self.deadline.seconds:g} s."
            return RemoteTimeout(f"{text} Raise it, or check the server.{unknown}", "timeout")
        cause, text = explain(error, where)
        return (OutcomeUnknown if unknown else RemoteError)(text + unknown, cause)


def current_deadline() -> Deadline:
    """For an auth object: the deadline of the call that it is signing."""
    return _current.get().deadline


def root_cause(error: BaseException) -> BaseException:
    """The error that requests and urllib3 wrapped. A `__context__` may be one that our caller is handling."""
    while type(error).__module__.startswith(("requests", "urllib3")) and (
        inner := next((one for one in error.args if isinstance(one, BaseException)), error.__cause__)
    ):
        error = inner
    return error


def explain(error: BaseException, where: str) -> tuple[str, str]:
    """The `RemoteError.cause` of a network error, and a text with its cure."""
    detail = quoted(str(error), 200)
    match error:
        case socket.gaierror():
            return "dns", f"The host of {where} is not in DNS ({detail}). Check its spelling."
        case ssl.SSLError():
            cure = "Check its certificate and that it speaks HTTPS. SSL_CERT_FILE names a private CA."
            return "tls", f"TLS with {where} failed ({detail}). {cure}"
        case ConnectionRefusedError():
            return "refused", f"{where}: Connection refused. Check the address, and that the server runs."
        case OSError() if not isinstance(error, ConnectionError):
            return "unreachable", f"{where} cannot be reached ({detail}). Check the network and any proxy."
    return "disconnected", f"{where} broke off, or does not speak HTTP ({detail})."


def _proxies(origin: str) -> dict[str, str]:
    return {} if urls.is_loopback(origin) else requests.utils.get_environ_proxies(origin)


@functools.cache
def _with_deadline(connection: type) -> type:
    return type(connection.__name__, (connection, _Writer), {"response_class": _Response})


class _Writer(http.client.HTTPConnection):
    def send(self, data: Any) -> None:
        for start in range(0, len(data), _WRITE_BYTES):
            if self.sock:
                self.sock.settimeout(_current.get().deadline.socket_timeout())
            super().send(data[start : start + _WRITE_BYTES])

    def getresponse(self) -> http.client.HTTPResponse:
        _current.get().sent = True  # a proxy's answer to CONNECT does not come this way
        return super().getresponse()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, debuglevel: int = 0, method: str | None = None) -> None:
        super().__init__(sock, debuglevel, method)
        self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock, _current.get()))


class _Reader(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase, sock: socket.socket, call: HttpCall) -> None:
        self._raw, self._sock, self._call = raw, sock, call
        self._yielded = time.monotonic()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if time.monotonic() - self._yielded > _YIELD_SECONDS:
            time.sleep(1e-6)  # under gevent, a socket that is always ready would starve the others
            self._yielded = time.monotonic()
        self._sock.settimeout(self._call.deadline.socket_timeout())
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()
