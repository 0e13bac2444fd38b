"""Calls that go through the hub: remote skills as tools, and what a running turn asks for."""

from typing import Any

from flask import Blueprint, Response, request

from meshgate.gateway.catalog import profiles
from meshgate.mesh import projects
from meshgate.web.context import access, body, caller, core, json
from meshgate.web.direct.hangups import HangupWatch
from meshgate.web.direct.held_remote_call import HeldRemoteCall, remote_tools
from meshgate.wire import calls, mesh
from meshgate.wire.tools import ToolList, ToolRequest

blueprint = Blueprint("tools", __name__)


@blueprint.get("/v1/tools")
def listed() -> Response:
    access().scoped(caller(), "tools")
    return json(ToolList([tool.spec for tool in remote_tools(core().store.live, caller()).values()]))


@blueprint.post("/v1/tools/<name>")
def call(name: str) -> Response:
    who = caller()
    access().scoped(who, "tools")
    asked = body(ToolRequest, core().settings.max_body_bytes)
    remote = HeldRemoteCall(core(), who, request.environ)
    with HangupWatch(request.environ, remote.cancel):
        return json(remote.run(name, asked))


@blueprint.get("/v1/profiles")
def described() -> Response:
    project = request.args.get("project", "")
    access().mesh(caller(), project)
    projects.need(core().store.live, project)
    return json({"profiles": profiles.of_project(core().store.live, project)})


@blueprint.post("/v1/worker/call")
def from_turn() -> Response:
    access().scoped(caller(), "worker")
    kind: Any = calls.AnyCall
    return json(
        core().gateway.calls.answer(body(kind, max(core().settings.max_body_bytes, mesh.MAX_FRAME_BYTES)))
    )
