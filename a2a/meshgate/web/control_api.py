"""The control API, `/a2a/api`."""

from flask import Blueprint, Response, request

from meshgate.control import backups
from meshgate.control.actions import registry
from meshgate.control.views import reads
from meshgate.errors import NotFound
from meshgate.web import bodies
from meshgate.web.context import access, caller, core, json

MAX_BODY_BYTES = 4 << 20  # room for a file of 1 MiB for `setup.apply`, with its escapes

blueprint = Blueprint("control", __name__, url_prefix="/a2a/api")


@blueprint.before_request
def admit() -> None:
    access().control(caller())


@blueprint.get("")
def snapshot() -> Response:
    return json(reads.snapshot(core(), request.args, caller().origin.base_url))


@blueprint.get("/<name>")
def read(name: str) -> Response:
    if name not in reads.READS:
        raise NotFound(f"The control API has no such read. It has: {', '.join(reads.READS)}, backup.")
    return json(reads.READS[name](core(), request.args, caller().origin.base_url))


@blueprint.get("/backup")
def backup() -> Response:
    headers = {"X-Backup-Lines": str(backups.size(core())), "Cache-Control": "no-store"}
    pieces = backups.stream(core(), caller().origin.source)
    return Response(pieces, mimetype="application/jsonl", headers=headers)


@blueprint.post("")
def act() -> Response:
    origin = caller().origin
    return json(
        registry.act(
            core(), bodies.read_json(request.environ, MAX_BODY_BYTES), origin.source, origin.base_url
        )
    )
