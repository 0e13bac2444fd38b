"""The panel's pages. An open one asks for itself again every two seconds."""

from io import BytesIO
from typing import Any

from flask import Blueprint, Response, current_app, render_template, request, send_file

from meshgate import __version__
from meshgate.control import updates
from meshgate.control.actions import operator
from meshgate.control.views import catalog, paging, rooms, sessions, task_files, tasks
from meshgate.control.views.catalog import View
from meshgate.control.views.traffic import Traffic
from meshgate.errors import NotFound
from meshgate.gateway.catalog import inbounds, outbounds
from meshgate.mesh import projects
from meshgate.storage.rows import Presence, Project
from meshgate.web import control_api
from meshgate.web.context import caller, core

_LISTS = ("tasks", "sessions", "callers", "workers", "audit")

blueprint = Blueprint("pages", __name__)


def frame() -> View:
    """What is around every page."""
    return {
        "version": __version__,
        "me": operator.presence(core().store.live),
        "projects": projects.listed(core().store.live),
        "fault": core().store.fault,
    }


def _page(template: str, **values: Any) -> str:
    operator.stay(core())
    around = frame()
    mine, shown = around["me"] and around["me"].project, values.get("room")
    own_room = mine and (shown if shown and shown.name == mine else rooms.room(core(), mine))
    return render_template(f"{template}.html", own_room=own_room, **around, **values)


@blueprint.get("/mesh")
def mesh() -> str:
    live = core().store.live
    me, names = operator.presence(live), sorted(one.name for one in live.all(Project))
    wanted = [request.args.get("project"), me and me.project, "main", *names]
    project = live.get(Project, next((name for name in wanted if name in names), ""))
    if project is None:
        return _page("mesh")
    room, before = rooms.room(core(), project.name), request.args.get("before")
    said = rooms.page(core(), project.name, before) if before else room.said
    return _page("mesh", project=project, room=room, said=said)


@blueprint.get("/download")
def download() -> Response:
    ref, name = request.args.get("ref", ""), request.args.get("name", "")
    return _attachment(name or "message.txt", rooms.download(core(), ref, name))


@blueprint.get("/file")
def task_file() -> Response:
    return _attachment(*task_files.one(core(), request.args))


def _attachment(name: str, content: bytes) -> Response:
    """Whatever it is said to be, a browser saves it and never shows it."""
    response = send_file(BytesIO(content), "application/octet-stream", True, name, conditional=False)
    response.headers["Cache-Control"] = "no-store"
    return response


@blueprint.get("/inbound")
def inbound_list() -> str:
    presets = {one["id"]: one for one in catalog.presets(core())}
    return _page("inbound", inbounds=catalog.inbounds(core(), caller().origin.base_url), presets=presets)


@blueprint.get("/inbound-form")
def inbound_form() -> str:
    sockets = [one for one in core().store.live.all(Presence) if not one.kind][: rooms.MAX_MEMBERS]
    row = _inbound() if "id" in request.args else {}
    return _page("inbound_form", row=row, presets=catalog.presets(core()), members=sockets)


@blueprint.get("/card")
def card() -> str:
    row = _inbound()
    return _page("card", row=row, card=catalog.card(core(), row["id"], caller().origin.base_url))


@blueprint.get("/console")
def console() -> str:
    return _page("console", row=_inbound())


@blueprint.get("/outbound")
def outbound_list() -> str:
    return _page("outbound", outbounds=catalog.outbounds(core()))


@blueprint.get("/outbound-import")
def outbound_import() -> str:
    return _page("outbound_import")


@blueprint.get("/outbound-form")
def outbound_form() -> str:
    wanted = outbounds.need(core().store.live, _id()).id
    row = next(one for one in catalog.outbounds(core()) if one["id"] == wanted)
    return _page("outbound_form", row=row, presets=catalog.presets(core()))


@blueprint.get("/activity")
def activity() -> str:
    shown, traffic = request.args.get("list", "tasks"), Traffic(core())
    match shown:
        case "tasks":
            values = tasks.page(core(), request.args) | {"page": paging.Page.of(request.args, "task")}
        case "sessions":
            values = sessions.page(core(), request.args, traffic.streamed)
            values["page"] = paging.Page.of(request.args, "session")
        case "callers":
            values = {"callers": traffic.callers()}
        case "workers":
            values = {"workers": catalog.workers(core()), "hubs": catalog.hubs(core())}
        case "audit":
            values = {}
        case _:
            raise NotFound(f"list: give one of {', '.join(_LISTS)}.")
    slots = current_app.extensions["pulse"].slots()
    return _page("activity", lists=_LISTS, shown=shown, metrics=traffic.metrics(), slots=slots, **values)


@blueprint.get("/task")
def task() -> str:
    return _page("task", task=tasks.one(core(), _id()))


@blueprint.get("/session")
def session() -> str:
    context_id = paging.text(request.args, "contextId", required=True)
    server_id, session_id = (paging.text(request.args, name) for name in ("serverId", "sessionId"))
    said = sessions.conversation(core(), context_id, server_id, session_id)
    return _page("session", context_id=context_id, server_id=server_id, said=said)


@blueprint.get("/admin")
def admin() -> str:
    return _page("admin", tokens=catalog.tokens(core()), storage=catalog.storage(core()))


blueprint.add_url_rule("/backup", view_func=control_api.backup)


@blueprint.get("/update")
def update() -> str:
    return render_template("parts/update.html", update=updates.check(refresh="refresh" in request.args))


def _id() -> str:
    return paging.text(request.args, "id", required=True)


def _inbound() -> View:
    wanted = inbounds.need(core().store.live, _id()).id
    return next(one for one in catalog.inbounds(core(), caller().origin.base_url) if one["id"] == wanted)
