"""Bounds slow peers where gunicorn would wait for ever: in a TLS handshake, and in its connection loop."""

import errno
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication

import gevent
import gevent.ssl

from meshgate.server.http import channel as limits
from meshgate.server.http.channel import PIECE_BYTES, let_others_run
from meshgate.server.http.head import Environ


def bound_handshakes(cfg: Any) -> None:
    """Call it before the worker listens. `cfg` is gunicorn's."""
    make_context = cfg.ssl_context

    def bounded(config: Any, default: Any) -> Any:
        context = make_context(config, default)
        context.sslsocket_class = _TimedTlsSocket
        return context

    cfg.set("ssl_context", bounded)


class _TimedTlsSocket(gevent.ssl.SSLSocket):
    def do_handshake(self) -> None:  # type: ignore[override]  # gevent's takes no `block`
        try:
            with gevent.Timeout(limits.PIECE_SECONDS, TimeoutError):
                super().do_handshake()
        except OSError:
            self.close()
            raise gevent.GreenletExit from None  # for any other error, gevent would print a traceback


def guarded(app: WSGIApplication) -> WSGIApplication:
    """WSGI middleware, with the limits of `channel`."""

    def serve(environ: Environ, start: StartResponse) -> Iterable[bytes]:
        let_others_run()  # requests that are sent back to back never wait, and would keep the loop
        environ["wsgi.input"] = body = _TimedInput(environ["wsgi.input"], environ["gunicorn.socket"])
        return _timed_output(app(environ, start), body)

    return serve


class _TimedInput:
    def __init__(self, source: Any, sock: Any) -> None:
        self._source, self._socket = source, sock

    def read(self, size: int = -1) -> bytes:
        pieces, left = [], size if size >= 0 else 1 << 62
        while left and (piece := self._timed(self._source.read, min(left, PIECE_BYTES))):
            pieces.append(piece)
            left -= len(piece)
        return b"".join(pieces)

    def readline(self, size: int = -1) -> bytes:
        return self._timed(self._source.readline, size)

    def discard_rest(self) -> None:
        """Closing at once would reset a peer that is still sending before it read why it was refused."""
        with suppress(OSError), gevent.Timeout(limits.LINGER_SECONDS, False):
            while self.read(PIECE_BYTES):
                pass
            return
        self._hang_up(socket.SHUT_RDWR)

    def _timed(self, read: Any, size: int) -> bytes:
        try:
            with gevent.Timeout(limits.PIECE_SECONDS, TimeoutError):
                data: bytes = read(size)
        except Exception as error:  # gunicorn has an error of its own for each way in which a body can break
            self._hang_up(socket.SHUT_RD)
            raise ConnectionResetError(f"the body broke off: {error!r}") from None
        if len(data) >= limits.READ_BYTES:
            let_others_run()
        return data

    def _hang_up(self, how: int) -> None:
        with suppress(OSError):
            socket.socket.shutdown(self._socket, how)  # beneath TLS


def _timed_output(pieces: Iterable[bytes], request: _TimedInput) -> Iterator[bytes]:
    try:
        for data in pieces:
            for start in range(0, len(data), PIECE_BYTES):
                # This error has gunicorn close the connection without a word.
                with gevent.Timeout(limits.PIECE_SECONDS, ConnectionResetError(errno.ECONNRESET, "too slow")):
                    yield data[start : start + PIECE_BYTES]
                if len(data) >= limits.READ_BYTES:
                    let_others_run()
    finally:
        if hasattr(pieces, "close"):
            pieces.close()
    request.discard_rest()
