"""The Flask application. Inbounds change their paths while it runs, so a middleware serves them."""

from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication

import gevent
from flask import Flask
from gevent.event import Event

from meshgate.control.core import Core
from meshgate.gateway.catalog import cards, inbounds
from meshgate.storage.chores import repeat
from meshgate.web.a2a.endpoints import Endpoints
from meshgate.web.access.cors import Cors
from meshgate.web.direct.routes import DirectRoutes
from meshgate.web.origins import Environ, Origins
from meshgate.web.sockets import OpenSockets
from meshgate.web.surfaces import create_flask


def create_app(core: Core, stopping: Callable[[], bool]) -> tuple[Flask, "InboundMiddleware"]:
    """`stopping` says whether the server has been told to stop, and waits only for its worker."""
    origins, sockets = Origins(core.settings), OpenSockets(core.access)
    app = create_flask(core, origins, sockets)
    app.extensions["stopping"] = stopping
    app.wsgi_app = middleware = InboundMiddleware(app.wsgi_app, core, origins, sockets)  # type: ignore[method-assign, assignment]
    if core.settings.cors_origins:
        app.wsgi_app = Cors(middleware, core.settings.cors_origins)  # type: ignore[method-assign, assignment]
    gevent.spawn(repeat, sockets.close_revoked, 0.25)
    return app, middleware


class InboundMiddleware:
    """Serves A2A, OpenAI's API and MCP, and passes the rest on. It holds requests at the start and stop."""

    def __init__(self, rest: WSGIApplication, core: Core, origins: Origins, sockets: OpenSockets) -> None:
        self.opened = Event()  # until it is set, only workers are answered
        self._rest, self._live, self._sockets = rest, core.store.live, sockets
        self.endpoints = Endpoints(core, origins)
        self._direct = DirectRoutes(core, origins)
        self._busy = 0

    def __call__(self, environ: Environ, start: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if not self.opened.is_set() and path != "/v1/worker":
            self.opened.wait()
        self._busy += 1
        try:
            found = inbounds.route(self._live, path)
            if found and found[1] not in cards.CARD_PATHS:
                status, headers, body = self.endpoints.serve(*found, environ)
            elif direct := self._direct.find(path):
                status, headers, body = direct.serve(environ)
            else:
                return self._rest(environ, start)
        finally:
            self._busy -= 1
        start(status, headers)
        if isinstance(body, bytes):
            return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
        return body

    def stop(self) -> None:
        self._sockets.close()
        with gevent.Timeout(1.5, False):
            while self._busy:
                gevent.sleep(0.01)
        gevent.sleep(0.01)  # the last answers are written
