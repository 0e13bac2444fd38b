"""What a load balancer asks: whether the hub is up, and whether to send it work."""

from flask import Blueprint, Response, current_app

from meshgate.errors import Unavailable
from meshgate.web.context import core, json

blueprint = Blueprint("health", __name__)


@blueprint.get("/healthz")
def healthz() -> Response:
    return json({"ok": True})


@blueprint.get("/readyz")
def readyz() -> Response:
    if current_app.extensions["stopping"]():
        raise Unavailable("The hub is stopping. It stays only until its worker has finished its turns.")
    store = core().store
    store.write(lambda _: None)
    if store.fault:
        raise Unavailable("The hub's storage takes no writes just now.")
    return json({"ok": True})
