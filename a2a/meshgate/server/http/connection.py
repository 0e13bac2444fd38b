"""Serves the requests of one connection, one after another."""

import io
import sys
import time
from datetime import timedelta
from http import HTTPStatus
from typing import Any

import gevent

from meshgate.server.http import channel as limits
from meshgate.server.http.body import ChunkedBody, RequestBody, SizedBody
from meshgate.server.http.channel import Channel
from meshgate.server.http.head import Environ, HeadLimits, HeadReader, Malformed, allows_another
from meshgate.server.http.response import HttpResponse
from meshgate.wire.json import encode


class HttpServer:
    """Runs the WSGI application of a gunicorn worker, with that worker's settings and logs."""

    def __init__(self, worker: Any) -> None:
        self._app, self._worker, self._log = worker.wsgi, worker, worker.log
        self._limits, self._idle_seconds = HeadLimits(worker.cfg), worker.cfg.keepalive
        self._logs_access = worker.log.access_log_enabled
        self._environ = {
            "SCRIPT_NAME": "",
            "wsgi.version": (1, 0),
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": True,
            "wsgi.multiprocess": worker.cfg.workers > 1,
            "wsgi.run_once": False,
            "wsgi.input_terminated": True,
        }

    def serve(self, sock: Any, peer: Any) -> None:
        channel = Channel(sock, self._idle_seconds)
        try:
            constant = self._environ | _addresses(sock.getsockname(), peer)
            constant |= {"gunicorn.socket": sock, "wsgi.url_scheme": "https" if channel.tls else "http"}
            reader = HeadReader(channel, self._limits, self._idle_seconds)
            try:
                while self._serve_next(channel, reader, constant):
                    pass
            except Malformed as error:
                self._log.warning("Invalid request from ip=%s: %s", constant["REMOTE_ADDR"], error)
                _refuse(channel, error.status, str(error))
        except OSError as error:
            self._log.debug("A connection broke off: %r", error)
        finally:
            channel.close()

    def _serve_next(self, channel: Channel, reader: HeadReader, constant: Environ) -> bool:
        """Says whether another request may follow."""
        if (environ := reader.read(constant)) is None:
            return False
        body = _attach_body(channel, environ)
        keep_alive = allows_another(environ) and self._worker.alive
        response = HttpResponse(
            channel, environ["REQUEST_METHOD"], environ["SERVER_PROTOCOL"], keep_alive, body
        )
        began = time.monotonic()
        try:
            self._respond(environ, response)
        except StopIteration:  # flask-sock's way to say that a WebSocket has had the socket
            return False
        except Exception as error:
            if isinstance(error, OSError) and response.begun:  # the peer has gone, or the app cuts it off
                raise
            if not response.begun and isinstance(error, Malformed):
                raise
            self._log.exception("Error handling request %s", environ["PATH_INFO"].encode("unicode_escape"))
            if not response.begun:
                _refuse(channel, 500, "The hub failed. Its log has the cause.")
            return False
        finally:
            if self._logs_access and response.begun:
                self._log.access(response, _headers(environ), environ, timedelta(0, time.monotonic() - began))
        if not response.keep_alive:
            if channel.unread or (body and not body.finished):
                channel.linger()
            return False
        return not body or _discard_rest(body)

    def _respond(self, environ: Environ, response: HttpResponse) -> None:
        pieces = self._app(environ, response.start)
        try:
            for data in pieces:
                response.write(data)
            response.end()
        finally:
            if hasattr(pieces, "close"):
                pieces.close()


def _addresses(local: Any, peer: Any) -> Environ:
    if not isinstance(local, tuple):  # a Unix socket
        return {"REMOTE_ADDR": "", "SERVER_NAME": "localhost", "SERVER_PORT": ""}
    return {
        "REMOTE_ADDR": peer[0],
        "REMOTE_PORT": str(peer[1]),
        "SERVER_NAME": local[0],
        "SERVER_PORT": str(local[1]),
    }


def _attach_body(channel: Channel, environ: Environ) -> RequestBody | None:
    """Gives None for the usual body, which has come whole with its head."""
    chunked, length = "HTTP_TRANSFER_ENCODING" in environ, int(environ.get("CONTENT_LENGTH", 0))
    if not chunked and length <= len(channel.unread):
        environ["wsgi.input"], channel.unread = io.BytesIO(channel.unread[:length]), channel.unread[length:]
        return None
    awaits = "HTTP_EXPECT" in environ and environ["SERVER_PROTOCOL"] == "HTTP/1.1"
    body = ChunkedBody(channel, awaits) if chunked else SizedBody(channel, awaits, length)
    environ["wsgi.input"] = io.BufferedReader(body)
    return body


def _discard_rest(body: RequestBody) -> bool:
    """Takes what the application left unread, for a while. Says whether it came to the end."""
    if not body.finished:
        with gevent.Timeout(limits.LINGER_SECONDS, False):
            scratch = bytearray(limits.READ_BYTES)
            try:
                while body.readinto(scratch):
                    pass
            except Malformed:  # the request has had its answer
                return False
    return body.finished


def _refuse(channel: Channel, code: int, message: str) -> None:
    phrase = HTTPStatus(code).phrase
    body = encode({"error": {"code": phrase.lower().replace(" ", "-"), "message": message}})
    response = HttpResponse(channel, "GET", "HTTP/1.1", False, None)
    response.start(
        f"{code} {phrase}", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    )
    response.write(body)
    channel.linger()


def _headers(environ: Environ) -> dict[str, str]:
    return {
        key.removeprefix("HTTP_").replace("_", "-"): value
        for key, value in environ.items()
        if key.startswith(("HTTP_", "CONTENT_"))
    }
