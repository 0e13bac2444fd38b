"""The body of a request, read from the socket only as the application asks for it."""

import io
import re
from typing import Any

from meshgate.server.http.channel import READ_BYTES, Channel, let_others_run
from meshgate.server.http.head import FIELD_VALUE, TOKEN, Malformed

_QUOTED = r'"(?:[^"\\\x00-\x08\x0a-\x1f\x7f]|\\[^\x00-\x08\x0a-\x1f\x7f])*"'
_EXTENSION = rf"[ \t]*;[ \t]*{TOKEN}(?:[ \t]*=[ \t]*(?:{TOKEN}|{_QUOTED}))?"
_CHUNK_SIZE = re.compile(rf"([0-9A-Fa-f]+)(?:{_EXTENSION})*".encode())
_TRAILER = re.compile(rf"({TOKEN}):{FIELD_VALUE}".encode())
_ONLY_HEADERS = (b"host", b"content-length", b"transfer-encoding", b"trailer", b"authorization", b"te")
_MAX_LINE_BYTES, _MAX_TRAILERS = 8190, 100
_CHUNKS_AT_A_TIME = 500


class RequestBody(io.RawIOBase):
    """Once a read has failed, every later one fails too, so half a body never passes for a whole one."""

    def __init__(self, channel: Channel, awaits_continue: bool) -> None:
        self.awaits_continue = awaits_continue  # the peer holds the body back until it is asked for
        self.finished = self.broken = False
        self._channel = channel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.broken:
            raise Malformed("The body broke off.")
        if self.finished:
            return 0
        self.broken = True
        if self.awaits_continue:
            self.awaits_continue = False
            self._channel.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        self.broken = False
        return len(data)

    def _next(self, most: int) -> bytes | bytearray:
        raise NotImplementedError


class SizedBody(RequestBody):
    def __init__(self, channel: Channel, awaits_continue: bool, length: int) -> None:
        super().__init__(channel, awaits_continue)
        self._left = length

    def _next(self, most: int) -> bytes:
        data = self._channel.receive_body(min(most, self._left))
        self._left -= len(data)
        self.finished = not self._left
        return data


class ChunkedBody(RequestBody):
    """RFC 9112, section 7.1. llhttp is not used here: it takes chunk extensions that gunicorn refuses."""

    def __init__(self, channel: Channel, awaits_continue: bool) -> None:
        super().__init__(channel, awaits_continue)
        self._buffer = bytearray()
        self._left = self._chunks = 0  # bytes of this chunk; chunks so far

    def _next(self, most: int) -> bytes | bytearray:
        self._left = self._left or self._next_size()
        if not self._left:
            self._skip_trailers()
            self._channel.unread = bytes(self._buffer) + self._channel.unread
            self.finished = True
            return b""
        most = min(most, self._left)
        data = self._buffer[:most] or self._channel.receive_body(most)
        del self._buffer[:most]
        self._left -= len(data)
        return data

    def _next_size(self) -> int:
        if self._chunks and self._line():
            raise Malformed("A chunk is longer than its size says.")
        self._chunks += 1
        if not self._chunks % _CHUNKS_AT_A_TIME:
            let_others_run()
        if not (size := _CHUNK_SIZE.fullmatch(self._line())):
            raise Malformed("The size of a chunk is not valid.")
        return int(size[1], 16)

    def _skip_trailers(self) -> None:
        for _ in range(_MAX_TRAILERS + 1):
            if not (line := self._line()):
                return
            trailer = _TRAILER.fullmatch(line)
            if not trailer or trailer[1].lower() in _ONLY_HEADERS:
                raise Malformed("A trailer is not valid, or may be only a header.")
        raise Malformed(f"The body has more than {_MAX_TRAILERS} trailers.")

    def _line(self) -> bytearray:
        while (end := self._buffer.find(b"\r\n", 0, _MAX_LINE_BYTES)) < 0:
            if len(self._buffer) >= _MAX_LINE_BYTES:
                raise Malformed(f"A line between chunks is over the limit of {_MAX_LINE_BYTES:,} bytes.")
            self._buffer += self._channel.receive_body(READ_BYTES)
        line = self._buffer[:end]
        del self._buffer[: end + 2]
        return line
