"""The WSGI application: A2A endpoints first, and Flask for the rest."""

from collections.abc import Iterable
from typing import cast
from wsgiref.types import StartResponse

import gevent
from gevent.event import Event
from gunicorn.workers.base_async import ALREADY_HANDLED

from meshgate.control.core import Core
from meshgate.gateway.catalog import cards, inbounds
from meshgate.storage.chores import repeat
from meshgate.storage.rows import Inbound
from meshgate.web import bodies
from meshgate.web.a2a.endpoints import Endpoints
from meshgate.web.access.origins import Environ
from meshgate.web.access.rules import Access
from meshgate.web.sockets import OpenSockets
from meshgate.web.surfaces import create_flask


class App:
    def __init__(self, core: Core, *, access_log: bool) -> None:
        self.core = core
        self._access_log = access_log  # gunicorn's, which has only the answers that gunicorn writes
        self.opened = Event()  # until it is set, only workers are answered
        self._live = core.store.live
        self._busy = self._requests = 0
        access = Access(core)
        self._endpoints = Endpoints(core, access)
        self._sockets = OpenSockets(access)
        self.flask = create_flask(core, access, self._sockets)
        gevent.spawn(repeat, self._sockets.close_revoked, 0.25)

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
                body = self.flask.wsgi_app(environ, start)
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
        if not self._access_log and bodies.written_at_once(environ, status, headers, body):
            return cast(Iterable[bytes], ALREADY_HANDLED)
        start(status, headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def stop(self) -> None:
        self.core.withdraw()
        self._sockets.close()
        with gevent.Timeout(1.5, False):
            while self._busy:
                gevent.sleep(0.01)
        gevent.sleep(0.01)  # the last answers are written
        self.core.store.close()
