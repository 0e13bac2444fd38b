"""The Flask application. Inbounds change their paths while it runs, so a middleware serves them."""

from collections.abc import Iterable
from typing import cast
from wsgiref.types import StartResponse, WSGIApplication

import gevent
from flask import Flask
from gevent.event import Event
from gunicorn.workers.base_async import ALREADY_HANDLED

from meshgate.control.core import Core
from meshgate.gateway.catalog import cards, inbounds
from meshgate.storage.chores import repeat
from meshgate.storage.rows import Inbound
from meshgate.web import bodies
from meshgate.web.a2a.endpoints import Endpoints
from meshgate.web.origins import Environ, Origins
from meshgate.web.sockets import OpenSockets
from meshgate.web.surfaces import create_flask


def create_app(core: Core) -> tuple[Flask, "InboundMiddleware"]:
    origins, sockets = Origins(core.settings), OpenSockets(core.access)
    app = create_flask(core, origins, sockets)
    app.wsgi_app = middleware = InboundMiddleware(app.wsgi_app, core, origins, sockets)  # type: ignore[method-assign, assignment]
    gevent.spawn(repeat, sockets.close_revoked, 0.25)
    return app, middleware


class InboundMiddleware:
    """Serves A2A, and passes every other request on. It also holds requests at the start and the stop."""

    def __init__(self, rest: WSGIApplication, core: Core, origins: Origins, sockets: OpenSockets) -> None:
        self.opened = Event()  # until it is set, only workers are answered
        self.direct = False  # no other middleware or access log needs to see the answers
        self._rest, self._live, self._sockets = rest, core.store.live, sockets
        self._endpoints = Endpoints(core, origins)
        self._busy = self._requests = 0

    def __call__(self, environ: Environ, start: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if not self.opened.is_set() and path != "/v1/worker":
            self.opened.wait()
        self._requests += 1
        if not self._requests % 64:
            gevent.sleep(0)  # requests that are sent back to back never wait, and would keep the loop
        self._busy += 1
        try:
            found = inbounds.route(self._live, path)
            if found and found[1] not in cards.CARD_PATHS:
                body = self._serve_a2a(*found, environ, start)
            else:
                body = self._rest(environ, start)
        finally:
            self._busy -= 1
        return body if body is ALREADY_HANDLED else bodies.written_with_care(environ, body)

    def _serve_a2a(
        self, inbound: Inbound, path: str, environ: Environ, start: StartResponse
    ) -> Iterable[bytes]:
        status, headers, body = self._endpoints.serve(inbound, path, environ)
        if not isinstance(body, bytes):
            start(status, headers)
            return body
        if self.direct and bodies.written_at_once(environ, status, headers, body):
            return cast(Iterable[bytes], ALREADY_HANDLED)
        start(status, headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def stop(self) -> None:
        self._sockets.close()
        with gevent.Timeout(1.5, False):
            while self._busy:
                gevent.sleep(0.01)
        gevent.sleep(0.01)  # the last answers are written
