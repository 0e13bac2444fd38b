"""Calls that go through the hub: remote skills as tools, and what a running turn asks for."""

import socket
from contextlib import suppress
from functools import partial
from typing import Any

from flask import Blueprint, Response, request

from meshgate.errors import Canceled
from meshgate.gateway.cancellation import run_cancellable
from meshgate.gateway.catalog import outbounds, profiles
from meshgate.mesh import projects
from meshgate.web.context import access, body, caller, core, json
from meshgate.wire import calls, mesh
from meshgate.wire.tools import ToolList, ToolRequest

blueprint = Blueprint("tools", __name__)


@blueprint.get("/v1/tools")
def listed() -> Response:
    access().scoped(caller(), "tools")
    return json(ToolList([tool.spec for tool in outbounds.tools(core().store.live, _preset()).values()]))


@blueprint.post("/v1/tools/<name>")
def call(name: str) -> Response:
    who = caller()
    access().scoped(who, "tools")
    asked = body(ToolRequest, core().settings.max_body_bytes)
    conversation = asked.conversation and f"{who.id} {asked.conversation}"
    work = partial(core().gateway.remotes.call_tool, name, asked, conversation, preset=_preset())
    return json(run_cancellable(work, partial(_watch, request.environ["gunicorn.socket"])))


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


def _watch(connection: socket.socket) -> None:
    """Raises when the caller hangs up, since nobody could then learn the result."""
    with socket.socket(fileno=socket.dup(connection.fileno())) as beneath_tls, suppress(ConnectionError):
        if beneath_tls.recv(1, socket.MSG_PEEK):
            return
    raise Canceled("The caller hung up.")


def _preset() -> str | None:
    """An outbound that is kept for one preset is not for other programs, but for the operator."""
    return None if caller().is_admin else ""
