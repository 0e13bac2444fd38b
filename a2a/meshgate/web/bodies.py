"""Request and response bodies, with a bound on size and on how long a slow peer is waited for."""

import errno
import functools
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from wsgiref.handlers import format_date_time

import gevent

from meshgate.errors import BadRequest, NotJson, TooLarge
from meshgate.web.origins import Environ
from meshgate.wire import json

PIECE_BYTES = 256 << 10
PIECE_SECONDS = 30.0  # to send or take one piece
LINGER_SECONDS = 5.0
_SMALL_BYTES = 64 << 10


def check_size(environ: Environ, limit: int) -> None:
    if _length(environ) > limit:
        raise _too_large(limit)


def has_body(environ: Environ) -> bool:
    return bool(_length(environ)) or "HTTP_TRANSFER_ENCODING" in environ


def read_json(environ: Environ, limit: int) -> Any:
    """A body that is not labelled JSON is refused unread, which also keeps web pages from posting to us."""
    media_type = environ.get("CONTENT_TYPE", "")
    if media_type != "application/json":
        media_type = media_type.partition(";")[0].strip().lower()
        if media_type not in ("application/json", "application/a2a+json"):
            raise NotJson("Send the body as JSON, with `Content-Type: application/json`.")
    return json.decode(read(environ, limit))


def read(environ: Environ, limit: int) -> bytes:
    check_size(environ, limit)
    pieces: list[bytes] = []
    size = 0
    while True:
        try:
            with gevent.Timeout(PIECE_SECONDS, TimeoutError):
                piece = environ["wsgi.input"].read(PIECE_BYTES)
        except Exception:  # gunicorn has an error of its own for each way in which a body can break
            _hang_up(environ, socket.SHUT_RD)
            raise BadRequest("The body broke off, or came too slowly.") from None
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            raise _too_large(limit)
        if len(piece) < PIECE_BYTES:
            return b"".join(pieces)


def written_at_once(environ: Environ, status: str, headers: list[tuple[str, str]], body: bytes) -> bool:
    """Writes the usual small answer itself, if this is one. gunicorn would take two writes, and more time."""
    if (
        len(body) > _SMALL_BYTES
        or environ["SERVER_PROTOCOL"] != "HTTP/1.1"
        or environ["wsgi.url_scheme"] != "http"  # gevent's TLS socket would not heed the timeout
        or environ["REQUEST_METHOD"] == "HEAD"
        or environ.get("HTTP_CONNECTION", "keep-alive") != "keep-alive"
        or "HTTP_TRANSFER_ENCODING" in environ
        or _length(environ) > _SMALL_BYTES
    ):
        return False
    fields = "".join([f"{name}: {value}\r\n" for name, value in headers])
    head = f"HTTP/1.1 {status}\r\nDate: {_date(int(time.time()))}\r\n{fields}\r\n"
    data, sock = head.encode() + body, environ["gunicorn.socket"]
    with suppress(BlockingIOError):
        data = data[sock.send(data, timeout=0) :]
    if data:
        with gevent.Timeout(PIECE_SECONDS, cut_off()):
            sock.sendall(data)
    return True


_date = functools.lru_cache(1)(format_date_time)


def written_with_care(environ: Environ, body: Iterable[bytes]) -> Iterator[bytes]:
    """Drops a peer that stops reading. Then takes what is left of its request, for a while."""
    try:
        for data in body:
            for start in range(0, len(data), PIECE_BYTES):
                with gevent.Timeout(PIECE_SECONDS, cut_off()):
                    yield data[start : start + PIECE_BYTES]
    finally:
        if hasattr(body, "close"):
            body.close()
    if has_body(environ):
        # Closing at once would reset a peer that is still sending before it read why it was refused.
        with suppress(Exception), gevent.Timeout(LINGER_SECONDS, False):
            while environ["wsgi.input"].read(PIECE_BYTES):
                gevent.sleep(0.0005)
            return
        _hang_up(environ, socket.SHUT_RDWR)


def cut_off() -> OSError:
    """Raised while a response is written, this has gunicorn close the connection without a word."""
    return ConnectionResetError(errno.ECONNRESET, "the response was cut off")


def _length(environ: Environ) -> int:
    return int(environ.get("CONTENT_LENGTH") or 0)


def _hang_up(environ: Environ, how: int) -> None:
    with suppress(OSError):
        environ["gunicorn.socket"].shutdown(how)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {limit:,} bytes. Send less, or send a link to the file.")
