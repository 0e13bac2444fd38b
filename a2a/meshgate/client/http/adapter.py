"""Makes requests hold each read and write of a socket to the deadline of its call.

A socket's own timeout starts again with every byte, so a peer that drips could hold a call for ever.
"""

import functools
import http.client
import io
import socket
import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from requests.adapters import HTTPAdapter

from meshgate.client.a2a.request import Deadline

_WRITE_BYTES = 16 << 10  # one TLS record
_LONGEST_RUN = 0.005


@dataclass(slots=True)
class Exchange:
    """One request and its response."""

    deadline: Deadline
    sent: bool = False  # the request has been written


current_exchange: ContextVar[Exchange] = ContextVar("exchange")


class DeadlineAdapter(HTTPAdapter):
    """Holds each request and response to the deadline of the `current_exchange`."""

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _with_deadline(type(pool).ConnectionCls)
        return pool


@functools.cache
def _with_deadline(connection: type) -> type:
    return type(connection.__name__, (connection, _Writer), {"response_class": _Response})


class _Writer(http.client.HTTPConnection):
    def send(self, data: Any) -> None:
        for start in range(0, len(data), _WRITE_BYTES):
            if self.sock:
                self.sock.settimeout(current_exchange.get().deadline.socket_timeout())
            super().send(data[start : start + _WRITE_BYTES])

    def getresponse(self) -> http.client.HTTPResponse:
        current_exchange.get().sent = True  # a proxy's answer to CONNECT does not come this way
        return super().getresponse()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, debuglevel: int = 0, method: str | None = None) -> None:
        super().__init__(sock, debuglevel, method)
        self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock, current_exchange.get()))


class _Reader(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase, sock: socket.socket, exchange: Exchange) -> None:
        self._raw, self._sock, self._exchange = raw, sock, exchange
        self._rested = time.monotonic()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if time.monotonic() - self._rested > _LONGEST_RUN:
            time.sleep(1e-6)  # under gevent, a socket that is always ready would starve the others
            self._rested = time.monotonic()
        self._sock.settimeout(self._exchange.deadline.socket_timeout())
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()
