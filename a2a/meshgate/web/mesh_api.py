"""The mesh over HTTP: protocol 3's routes, and ours."""

import os
from collections.abc import Callable
from typing import Any

import msgspec
from flask import Blueprint, Response, request

from meshgate import __version__
from meshgate.errors import BadRequest, Conflict, ParseError, Refused, Unavailable
from meshgate.mesh import history, projects
from meshgate.web import bodies
from meshgate.web.context import access, body, caller, converted, core, json, number
from meshgate.wire import json as wire_json
from meshgate.wire import mesh

MAX_PROJECT_BODY_BYTES = 2 << 20
_CODES = {Conflict: "project-conflict", ParseError: "bad-json", Unavailable: "internal"}

blueprint = Blueprint("mesh", __name__)


@blueprint.get("/v1/meta")
def meta() -> Response:
    who = caller()
    if not who.id:
        access().mesh(who, None)
    return json(
        {
            "pid": os.getpid(),
            "port": int(request.environ["SERVER_PORT"] or 0),
            "baseUrl": who.origin.base_url,
            "startedAt": core().gateway.stats.started // 1000,
            "protocolVersion": mesh.PROTOCOL_VERSION,
            "version": __version__,
        }
    )


@blueprint.get("/v1/history")
def messages() -> Response:
    query = request.args
    page = history.page(
        core().store,
        _project(),
        before=query.get("before") or None,
        after=query.get("after") or None,
        limit=number("limit", 50),
        sender=query.get("from") or None,
        text=query.get("q"),
    )
    with_auto = "auto" in query.get("features", "").split(",")
    return json({"messages": [msgspec.Raw(history.as_listed(message, with_auto)) for message in page]})


@blueprint.get("/v1/peers")
def peers() -> Response:
    return json(history.roster(core().store, _project()))


@blueprint.get("/v1/outcomes")
def outcomes() -> Response:
    ref = request.args.get("ref", "")
    access().mesh(caller(), ref.partition(":")[0])
    return json(history.outcomes(core().store, ref))


@blueprint.post("/v1/messages")
def send() -> Response:
    access().mesh(caller(), None)
    post = body(mesh.Post, mesh.MAX_FRAME_BYTES)
    access().mesh(caller(), post.project)
    return json(core().mesh.post(post, caller().credential, request.headers.get("traceparent", "")))


@blueprint.post("/api/projects.create")
def create() -> Response:
    return _change(lambda wanted: {"project": core().store.write(lambda tx: projects.create(tx, wanted))})


@blueprint.post("/api/projects.delete")
def delete() -> Response:
    exchange = core().mesh.exchange
    return _change(
        lambda unwanted: {
            "deleted": core().store.write(lambda tx: exchange.delete_project(tx, unwanted.name))
        }
    )


@blueprint.post("/api/projects.list")
def listed() -> Response:
    who = caller()
    access().mesh(who, None)
    every = projects.listed(core().store.live)
    return _result(lambda _: {"projects": [one for one in every if access().may_use_project(who, one.name)]})


def _project() -> str:
    project = request.args.get("project", "")
    access().mesh(caller(), project)
    if not project:
        raise BadRequest("project: is required.", field="project")
    return project


def _change(work: Callable[[mesh.Project], Any]) -> Response:
    access().mesh(caller(), None)

    def checked(fields: Any) -> Any:
        project = converted(fields, mesh.Project)
        access().mesh(caller(), project.name)
        return work(project)

    return _result(checked)


def _result(work: Callable[[Any], Any]) -> Response:
    """These three routes answer a failure with status 200, and take JSON however it is labelled."""
    try:
        return json(
            {"result": work(wire_json.decode(bodies.read(request.environ, MAX_PROJECT_BODY_BYTES) or b"{}"))}
        )
    except Refused as error:
        if error.status in (401, 403):
            raise
        return json({"error": {"code": _CODES.get(type(error), "A2A_BAD_REQUEST"), "message": str(error)}})
