"""The Flask application: one blueprint for each surface, and one shape of error for each."""

from importlib import resources
from typing import Any

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from meshgate.control.core import Core
from meshgate.errors import DeliveryFailed, RemoteError
from meshgate.web import control_api, files, health, mesh_api, metrics, questions_api, sockets, tools_api
from meshgate.web.a2a import discovery
from meshgate.web.a2a.endpoints import as_refusal, refusal_headers
from meshgate.web.context import json
from meshgate.web.origins import Origins
from meshgate.web.panel import setup
from meshgate.ws import link


def create_flask(core: Core, origins: Origins, open_sockets: sockets.OpenSockets) -> Flask:
    app = Flask("meshgate", template_folder=str(resources.files("meshgate.templates")), static_folder=None)
    app.extensions.update(core=core, origins=origins, sockets=open_sockets)
    app.config["SOCK_SERVER_OPTIONS"] = {"thread_class": link.NoThread, "event_class": object}
    for surface in (
        health,
        discovery,
        files,
        sockets,
        mesh_api,
        questions_api,
        tools_api,
        control_api,
        metrics,
    ):
        app.register_blueprint(surface.blueprint)
    setup.install(app, core)
    app.register_error_handler(Exception, _failed)
    return app


def _failed(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status = error.code or 500
        if status == 404:
            return _error(
                status, "not-found", "There is nothing here. GET /a2a lists the agents that are enabled."
            )
        return _error(status, error.name.lower().replace(" ", "-"), error.description or error.name)
    if isinstance(error, RemoteError | DeliveryFailed):
        return _error(502, error.code, str(error))
    refusal = as_refusal(error)
    response = _error(refusal.status, refusal.code, str(refusal), refusal.field)
    response.headers.extend(refusal_headers(refusal))
    return response


def _error(status: int, code: str, message: str, field: str = "") -> Response:
    about: dict[str, Any] = {"code": code, "message": message} | ({"field": field} if field else {})
    if request.blueprint == "control":
        return json({"ok": False} | about, status)
    if request.path == "/v1/history":
        return json({"error": message, "code": code}, status)
    return json({"error": about}, status)
