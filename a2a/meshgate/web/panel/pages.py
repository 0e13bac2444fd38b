"""The panel's pages. An open one asks for itself again every two seconds."""

from collections.abc import Iterable
from io import BytesIO
from typing import Any

from flask import Blueprint, Response, current_app, redirect, render_template, request, send_file
from flask.typing import ResponseReturnValue

from meshgate import __version__
from meshgate.control import updates
from meshgate.control.actions import operator
from meshgate.control.views import attention, catalog, messages, paging, queues, rooms, sessions
from meshgate.control.views.catalog import View
from meshgate.control.views.tasks import files, lists, search, story
from meshgate.control.views.traffic import Traffic, audit
from meshgate.errors import NotFound
from meshgate.web import bodies, control_api
from meshgate.web.context import caller, core
from meshgate.web.panel import arguments, snippets, wording
from meshgate.web.panel.filters import url

_LISTS = ("tasks", "sessions", "callers", "queues", "workers", "schedules", "audit")

blueprint = Blueprint("pages", __name__)


def frame() -> View:
    """What is around every page. It is all in memory, so that it shows while storage is down."""
    return {
        "version": __version__,
        "me": operator.presence(core().store.live),
        "unread": operator.unread(core().store.live),
        "projects": rooms.listed(core()),
    } | catalog.storage(core())


def _page(template: str, **values: Any) -> str:
    operator.stay(core())
    around = frame()
    mine, shown = around["me"] and around["me"].project, values.get("room")
    own_room = mine and (shown if shown and shown.name == mine else rooms.room(core(), mine))
    return render_template(
        f"{template}.html", own_room=own_room, needs=attention.count(core()), **around, **values
    )


@blueprint.get("/mesh")
def mesh() -> str:
    me, names = operator.presence(core().store.live), [one.name for one in rooms.listed(core())]
    usual = next((name for name in (me and me.project, "main", *names) if name in names), None)
    if not (name := _given("project") or usual):
        return _page("mesh")
    project, history = rooms.project(core(), name), messages.page(core(), name, _given("before"))
    return _page("mesh", project=project, room=rooms.room(core(), name), history=history)


@blueprint.get("/message")
def message() -> str:
    said = messages.one(core(), _given("ref"))
    tasks = lists.rows(core(), messages.tasks_of(core(), said))
    return _page("message", said=said, text=messages.download(core(), said.ref).decode(), tasks=tasks)


@blueprint.get("/download")
def download() -> Response:
    content = messages.download(core(), _given("ref"), _given("name"))
    return _attachment(_given("name") or "message.txt", len(content), [content])


@blueprint.get("/file")
def task_file() -> Response:
    return _attachment(*files.one(core(), request.args))


def _attachment(name: str, size: int, pieces: Iterable[bytes]) -> Response:
    """Whatever it is said to be, a browser saves it and never shows it."""
    response = send_file(BytesIO(), "application/octet-stream", True, name, conditional=False)
    response.response, response.content_length = bodies.whole_or_cut_off(pieces), size
    response.headers["Cache-Control"] = "no-store"
    return response


@blueprint.get("/inbound")
def inbound_list() -> str:
    presets = {one["id"]: one for one in catalog.presets(core())}
    return _page("inbound", inbounds=catalog.inbounds(core(), caller().origin.base_url), presets=presets)


@blueprint.get("/inbound-form")
def inbound_form() -> str:
    row = _inbound() if "id" in request.args else {}
    return _page("inbound_form", row=row, presets=catalog.presets(core()), members=rooms.publishable(core()))


@blueprint.get("/card")
def card() -> str:
    row = _inbound()
    return _page("card", row=row, card=catalog.card(core(), row["id"], caller().origin.base_url))


@blueprint.get("/console")
def console() -> str:
    row = _inbound()
    skill = _skill(row)
    task = story.one(core(), _given("task")) if _given("task") else None
    fields = arguments.of(skill["inputSchema"]) if "inputSchema" in skill else None
    fault = arguments.rejected(fields, task) if fields and task else None
    return _page(
        "console",
        row=row,
        skill=skill,
        arguments=fields,
        refusal=fault and wording.refusal(fault) | {"field": fault.field},
        task=task,
        a2a_task=task and story.as_a2a(core(), task["taskId"]),
    )


@blueprint.get("/connect")
def connect() -> str:
    row = _inbound()
    skill = _skill(row)
    ways = snippets.ways_in(row, skill, catalog.ways_in(core(), row["id"], caller().origin.base_url))
    return _page("connect", row=row, skill=skill, ways=ways)


@blueprint.get("/outbound")
def outbound_list() -> str:
    return _page("outbound", outbounds=catalog.outbounds(core()))


@blueprint.get("/outbound-import")
def outbound_import() -> str:
    return _page("outbound_import")


@blueprint.get("/outbound-form")
def outbound_form() -> str:
    return _page("outbound_form", row=catalog.outbound(core(), _id()), presets=catalog.presets(core()))


@blueprint.get("/activity")
def activity() -> str:
    shown, traffic = request.args.get("list", "tasks"), Traffic(core())
    metrics = traffic.metrics()
    match shown:
        case "tasks":
            values = lists.page(core(), request.args) | {"page": paging.Page.of(request.args, "task")}
            values |= {
                "inbounds": catalog.inbound_ids(core()),
                "callers": [one["name"] for one in catalog.tokens(core())],
            }
        case "sessions":
            values = sessions.page(core(), request.args, traffic.streamed)
            values["page"] = paging.Page.of(request.args, "session")
        case "callers":
            values = {"callers": traffic.callers()}
        case "queues":
            values = {"queues": queues.listed(core())}
        case "workers":
            values = {"workers": catalog.workers(core()), "hubs": catalog.hubs(core())}
        case "schedules":
            values = {"schedules": queues.schedules(core())}
        case "audit":
            values = {"audit": audit(core(), request.args) if _given("caller") else metrics["audit"]}
        case _:
            raise NotFound(f"list: give one of {', '.join(_LISTS)}.")
    values |= {"attention": attention.listed(core(), whole=bool(_given("whole")))}
    slots = current_app.extensions["pulse"].slots()
    return _page("activity", lists=_LISTS, shown=shown, metrics=metrics, slots=slots, **values)


@blueprint.get("/search")
def search_results() -> ResponseReturnValue:
    """Goes straight to the one thing that is meant, where there is one."""
    text = " ".join(_given("q").split())
    found: View = search.anything(core(), text) if text else {"caller": ""}
    if "ref" in found:
        return redirect(url("message", ref=found["ref"]))
    if "caller" in found:
        return redirect(url("activity", taskCaller=found["caller"]))
    if "searched" not in found and len(found["tasks"]) == 1:
        return redirect(url("task", id=found["tasks"][0]["taskId"]))
    return _page("search", text=text, found=found)


@blueprint.get("/task")
def task() -> str:
    return _page("task", task=story.one(core(), _id(), whole=bool(_given("whole"))))


@blueprint.get("/session")
def session() -> str:
    return _page("session", **sessions.whole(core(), request.args))


@blueprint.get("/admin")
def admin() -> str:
    return _page("admin", tokens=catalog.tokens(core()), inbounds=catalog.inbound_ids(core()))


blueprint.add_url_rule("/backup", view_func=control_api.backup)


@blueprint.get("/update")
def update() -> str:
    return render_template("parts/update.html", update=updates.check(refresh="refresh" in request.args))


def _given(name: str) -> str:
    return paging.text(request.args, name)


def _id() -> str:
    return paging.text(request.args, "id", required=True)


def _inbound() -> View:
    return catalog.inbound(core(), _id(), caller().origin.base_url)


def _skill(inbound: View) -> View:
    """The one that the URL names; or else the first, if it is typed; or else none."""
    skills: list[View] = inbound["skills"]
    named = [one for one in skills if one["id"] == _given("skill")]
    return next(iter(named or [one for one in skills[:1] if "inputSchema" in one]), {})
