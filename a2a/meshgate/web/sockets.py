"""The two WebSockets: for members, and for workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gevent
from flask import Blueprint, Response, current_app, request
from flask_sock import Sock
from gevent.hub import Waiter
from simple_websocket import Server
from wsproto.utilities import RemoteProtocolError

from meshgate.errors import BadRequest
from meshgate.gateway.access.principal import Principal
from meshgate.gateway.access.rules import Access
from meshgate.gateway.executors.worker_sockets import WorkerConversation
from meshgate.mesh.conversation import Conversation
from meshgate.web.a2a.endpoints import internal
from meshgate.web.context import access, caller, core, json
from meshgate.wire import mesh
from meshgate.ws import link

_READ, _WRITE = 1, 2  # the events of a gevent watcher

blueprint = Blueprint("sockets", __name__)
sock = Sock()


class OpenSockets:
    """The open WebSockets. All are closed at a stop, and a token's when it is revoked or expires."""

    def __init__(self, rules: Access) -> None:
        self._rules = rules
        self._by_token: dict[object, tuple[Principal, set[link.Link]]] = {}  # with its grants

    @contextmanager
    def holding(self, socket: link.Link, who: Principal) -> Iterator[None]:
        key = who.digest, tuple(who.projects), tuple(who.scopes)
        _, sockets = self._by_token.setdefault(key, (who, set()))
        sockets.add(socket)
        try:
            with socket:
                try:
                    yield
                except Exception as error:  # Flask would write its answer into the WebSocket
                    socket.close(link.BROKEN, str(internal(error)))
        finally:
            sockets.remove(socket)
            if not sockets:
                del self._by_token[key]

    def close_revoked(self) -> None:
        for who, sockets in self._by_token.values():
            for socket in () if self._rules.still_valid(who) else sockets:
                socket.abort(link.POLICY, "the token was revoked, has expired or has lost a grant")

    def close(self) -> None:
        for _, sockets in self._by_token.values():
            for socket in sockets:
                socket.close(link.GOING_AWAY, "hub_shutdown")


@blueprint.before_request
def admit() -> None:
    if request.endpoint == "sockets.worker":
        access().scoped(caller(), "worker")
    else:
        access().mesh(caller(), None)
    request.environ.pop("HTTP_SEC_WEBSOCKET_EXTENSIONS", None)  # compression costs 100 KB a socket


@blueprint.errorhandler(RemoteProtocolError)
@blueprint.errorhandler(UnicodeError)
def bad_handshake(error: Exception) -> Response:
    return json({"error": {"code": BadRequest.code, "message": f"Not a WebSocket handshake: {error}."}}, 400)


@sock.route("/v1/connect", bp=blueprint)  # type: ignore[untyped-decorator]
def member(websocket: Server) -> None:
    who, rules = caller(), access()
    socket = link.Link(websocket, max_frame=mesh.MAX_FRAME_BYTES, wait=_wait)
    with current_app.extensions["sockets"].holding(socket, who):
        Conversation(
            core().mesh, socket, lambda project: rules.may_use_project(who, project), who.credential
        ).run()


@sock.route("/v1/worker", bp=blueprint)  # type: ignore[untyped-decorator]
def worker(websocket: Server) -> None:
    settings = core().settings
    # Its backlog is bounded by its slots: at most one input for each.
    socket = link.Link(
        websocket, max_frame=settings.max_output_bytes + (4 << 20), max_backlog=2**62, wait=_wait
    )
    with current_app.extensions["sockets"].holding(socket, caller()):
        WorkerConversation(core().gateway.links, socket, caller().id).run()


def _wait(descriptor: int, writing: bool, seconds: float) -> None:
    """Every frame waits here, and gevent's `wait_read` spends ten calls on its timeout."""
    loop: Any = gevent.get_hub().loop
    waiter: Waiter[None] = Waiter()
    with loop.io(descriptor, _WRITE if writing else _READ) as ready, loop.timer(seconds) as late:
        ready.start(waiter.switch, None)
        late.start(waiter.switch, None)
        waiter.get()
