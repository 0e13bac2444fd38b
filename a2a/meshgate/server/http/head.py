"""Reads the head of a request into a WSGI environ, or refuses it.

llhttp, inside httptools, checks the grammar. The limits, and the rules beyond the grammar, are gunicorn's.
"""

import re
import time
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from meshgate.server.http.channel import Channel

Environ = dict[str, Any]

# Patterns of RFC 9110, sections 5.6.2 and 5.5.
TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
FIELD_VALUE = r"[ \t\x21-\x7e\x80-\xff]*"

_END = b"\r\n\r\n"
# Stricter than llhttp, which also takes RTSP, other versions, and any run of line ends before the method.
_REQUEST_LINE = re.compile(r"(?:\r\n)?([A-Z-]+) ([!-~]+) (HTTP/1\.[01])\r\n")
_SINGLETONS = ("HTTP_HOST", "CONTENT_TYPE", "CONTENT_LENGTH")  # RFC 9110, section 5.3


class Malformed(OSError):
    """A request that breaks the rules of HTTP. It is an OSError, as other failures to read a body are."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class HeadLimits:
    """gunicorn's `limit_request_*` settings, with what 0 means for each."""

    def __init__(self, cfg: Any) -> None:
        self.line = min(cfg.limit_request_line, 8190) or 1 << 20
        self.fields = min(cfg.limit_request_fields, 32768) or 32768
        self.field_bytes = cfg.limit_request_field_size or 8190
        self.surely_within = min(self.line, self.field_bytes)
        self.head_bytes = self.line + self.fields * (self.field_bytes + 2) + 8


@lru_cache(256)
def _key(name: bytes) -> str:
    """Empty for a name with an underscore, or `X_Forwarded_For` would pass for `X-Forwarded-For`."""
    key = name.decode().upper()
    if "_" in key:
        return ""
    key = key.replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


class HeadReader:
    """One for each connection. `on_header` is httptools' callback."""

    def __init__(self, channel: Channel, limits: HeadLimits, seconds: float) -> None:
        self._channel, self._limits, self._seconds = channel, limits, seconds
        self._fields: list[tuple[bytes, bytes]] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name, value))

    def read(self, constant: Environ) -> Environ | None:
        """None if the peer has hung up. What follows the head is left in the channel."""
        channel, deadline = self._channel, time.monotonic() + self._seconds
        data = channel.await_request(deadline)
        # The parser is given the head alone, so an `Upgrade` that nobody takes up cannot cost the body.
        parser, self._fields = HttpRequestParser(self), []
        end = data.find(_END) + 4
        if 4 < end <= self._limits.surely_within:
            head, channel.unread = data[:end], data[end:]
            _feed(parser, head)
        elif not (head := self._read_in_pieces(parser, data, deadline)):
            return None
        if len(self._fields) > self._limits.fields:
            raise Malformed(f"The request has more than {self._limits.fields} headers.", 431)
        if not (line := _REQUEST_LINE.match(head.decode("latin-1"))):
            raise Malformed(
                "The request line must be a method, a URL in plain ASCII, and HTTP/1.1 or HTTP/1.0."
            )
        environ = constant.copy()
        environ["REQUEST_METHOD"], environ["RAW_URI"], environ["SERVER_PROTOCOL"] = line.groups()
        _add_target(environ, line[2])
        _add_fields(environ, self._fields)
        return environ

    def _read_in_pieces(self, parser: HttpRequestParser, data: bytes, deadline: float) -> bytes:
        """For a head that is long, or comes slowly. Each piece is checked as soon as it is here."""
        head, line, lines = bytearray(), 0, 0  # where the last line begins, and how many came before
        while data:
            known = len(head)
            head += data
            if (end := head.find(_END, max(known - 3, 0))) >= 0:
                self._channel.unread = bytes(head[end + 4 :])
                del head[end + 4 :]
            while (line_end := head.find(b"\r\n", max(line, known - 1))) >= 0:
                if line_end > line:
                    self._check_line(lines, line_end - line)
                    lines += 1
                line = line_end + 2
            if line < len(head) - 1:
                self._check_line(lines, len(head) - line - 1)
            _feed(parser, head[known:])
            if end >= 0:
                return bytes(head)
            if len(head) > self._limits.head_bytes:
                raise Malformed("The head of the request is too large.", 431)
            data = self._channel.receive(deadline)
        return b""

    def _check_line(self, number: int, size: int) -> None:
        limits = self._limits
        if not number and size > limits.line:
            raise Malformed(f"The request line is over the limit of {limits.line:,} bytes.", 414)
        if number and size + 2 > limits.field_bytes:
            raise Malformed(f"A header is over the limit of {limits.field_bytes:,} bytes.", 431)
        if number > limits.fields:
            raise Malformed(f"The request has more than {limits.fields} headers.", 431)


def _feed(parser: HttpRequestParser, data: bytes | bytearray) -> None:
    try:
        parser.feed_data(data)
    except HttpParserUpgrade:
        pass
    except HttpParserError as error:
        raise Malformed(f"This is not a valid HTTP request: {error}.") from None


def allows_another(environ: Environ) -> bool:
    """Whether the connection stays open after this request. RFC 9112, section 9.3."""
    options: str = environ.get("HTTP_CONNECTION", "").lower()
    if "close" in options or environ["REQUEST_METHOD"] == "CONNECT":
        return False
    return bool(environ["SERVER_PROTOCOL"] == "HTTP/1.1") or options.partition(",")[0] == "keep-alive"


def _add_target(environ: Environ, uri: str) -> None:
    if uri[0] == "/":
        path, _, query = uri.partition("#")[0].partition("?")
    else:
        try:
            path, query = urlsplit(uri)[2:4]
        except ValueError:
            raise Malformed("The URL is not valid.") from None
    environ["PATH_INFO"] = unquote(path, "latin-1") if "%" in path else path
    environ["QUERY_STRING"] = query


def _add_fields(environ: Environ, fields: list[tuple[bytes, bytes]]) -> None:
    for name, value in fields:
        if key := _key(name):
            text = value.rstrip(b" \t").decode("latin-1")
            if key not in environ:
                environ[key] = text
            elif key in _SINGLETONS:
                raise Malformed(f"The header {name.decode()} may be sent only once.")
            else:
                environ[key] += f",{text}"
    if "HTTP_TRANSFER_ENCODING" in environ:
        if environ["SERVER_PROTOCOL"] == "HTTP/1.0" or "CONTENT_LENGTH" in environ:
            raise Malformed("Transfer-Encoding needs HTTP/1.1, and no Content-Length.")
        if environ["HTTP_TRANSFER_ENCODING"].lower() != "chunked":
            raise Malformed("The only Transfer-Encoding that is supported is chunked.", 501)
    if "HTTP_EXPECT" in environ and environ["HTTP_EXPECT"].lower() != "100-continue":
        raise Malformed("The only expectation that is supported is 100-continue.", 417)
