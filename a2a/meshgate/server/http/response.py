"""Writes what a WSGI application answers. A head leaves together with the first bytes of its body."""

import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from wsgiref.handlers import format_date_time

from meshgate.server.http.body import RequestBody
from meshgate.server.http.channel import READ_BYTES, Channel
from meshgate.server.http.head import FIELD_VALUE, TOKEN

Headers = list[tuple[str, str]]

_TOKEN, _TEXT = re.compile(TOKEN), re.compile(FIELD_VALUE)
_STATUS = re.compile(rf"[1-9][0-9]{{2}}( {FIELD_VALUE})?")
_SERVERS_OWN = {
    "connection",
    "keep-alive",
    "te",
    "trailers",
    "transfer-encoding",
    "upgrade",
    "server",
    "date",
}

_date = lru_cache(1)(format_date_time)


@lru_cache(256)
def _lowered(name: str) -> str:
    if not _TOKEN.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a header")
    return name.lower()


@lru_cache(64)
def _code(status: str) -> int:
    if not _STATUS.fullmatch(status):
        raise ValueError(f"{status!r} is not a status")
    return int(status[:3])


class HttpResponse:
    """`status`, `headers` and `sent` are also what gunicorn's access log reads."""

    __slots__ = (
        "_body",
        "_channel",
        "_chunked",
        "_method",
        "_protocol",
        "_room",
        "begun",
        "headers",
        "keep_alive",
        "sent",
        "status",
    )

    def __init__(
        self, channel: Channel, method: str, protocol: str, keep_alive: bool, body: RequestBody | None
    ) -> None:
        self.status = ""
        self.headers: Headers = []
        self.sent = 0
        self.begun = False
        self.keep_alive = keep_alive
        self._channel, self._method, self._protocol, self._body = channel, method, protocol, body
        self._chunked = False
        self._room: int | None = None  # how many more bytes the body may have

    def start(self, status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], None]:
        """WSGI's `start_response`."""
        if exc_info and self.begun:
            raise exc_info[1]
        if self.status and not exc_info:
            raise RuntimeError("start_response was called twice")
        self.status, self.headers = status, headers
        return self.write

    def write(self, data: bytes) -> None:
        head = b"" if self.begun else self._head()
        if self._room is not None:
            data = data[: self._room]
            self._room -= len(data)
        self.sent += len(data)
        self.begun = True
        if self._chunked and data:
            self._channel.send(b"%b%x\r\n%b\r\n" % (head, len(data), data))
        elif head and len(data) > READ_BYTES:
            self._channel.send(head)
            self._channel.send(data)
        elif head or data:
            self._channel.send(head + data)

    def end(self) -> None:
        if not self.begun:
            self.write(b"")
        if self._chunked:
            self._channel.send(b"0\r\n\r\n")
        elif self._room:  # only a closed connection tells the peer that the rest will not come
            self.keep_alive = False

    def _head(self) -> bytes:
        code = _code(self.status)
        head = f"{self._protocol} {self.status}\r\nDate: {_date(int(time.time()))}\r\n"
        for name, value in self.headers:
            if not ((value.isascii() and value.isprintable()) or _TEXT.fullmatch(value)):
                raise ValueError(f"The header {name!r} has a character that no header may have")
            if (lowered := _lowered(name)) == "content-length":
                self._room = int(value)
                if code == 204:
                    continue
            elif lowered in _SERVERS_OWN:
                continue
            head += f"{name}: {value}\r\n"
        if self._method == "HEAD" or code in (204, 304):
            self._room = 0
        elif self._room is None and self._protocol == "HTTP/1.1":
            self._chunked = True
            head += "Transfer-Encoding: chunked\r\n"
        elif self._room is None:
            self.keep_alive = False
        if self._body and (self._body.broken or self._body.awaits_continue):
            # Where the next request would begin is not known.
            self.keep_alive = self._body.awaits_continue = False
        if not self.keep_alive:
            head += "Connection: close\r\n"
        elif self._protocol == "HTTP/1.0":
            head += "Connection: keep-alive\r\n"
        return f"{head}\r\n".encode("latin-1")
