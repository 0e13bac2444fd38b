"""The panel, under `/panel`: who gets in, and what every answer of it carries.

Every page is directly below `/panel/` and every URL in it is relative, so it works under any path prefix.
"""

from importlib.resources import files

from flask import Blueprint, Flask, Response, redirect, render_template, request, send_from_directory
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from meshgate.control.core import Core
from meshgate.control.views.pulse import Pulse
from meshgate.errors import Forbidden, Unauthorized
from meshgate.web.a2a.endpoints import as_refusal, refusal_headers
from meshgate.web.context import access, caller, json
from meshgate.web.panel import filters, forms, pages, signin, wording

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

blueprint = Blueprint("panel", __name__)
for part in (signin, pages, forms):
    blueprint.register_blueprint(part.blueprint, url_prefix="/panel")


def install(app: Flask, core: Core) -> None:
    app.extensions["pulse"] = Pulse(core)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "finalize": filters.shown}
    app.jinja_env.filters.update(filters.FILTERS)
    app.jinja_env.globals.update(filters.GLOBALS)
    app.register_blueprint(blueprint)


@blueprint.get("/")
@blueprint.get("/panel")
@blueprint.get("/panel/")
def front() -> ResponseReturnValue:
    return redirect("mesh" if request.path == "/panel/" else "panel/mesh")


@blueprint.get("/panel/static/<name>")
def static(name: str) -> Response:
    return send_from_directory(str(files("meshgate.templates") / "static"), name)


@blueprint.before_request
def admit() -> str | None:
    if request.blueprint == blueprint.name:
        return None
    who, signing_in = caller(), request.blueprint == "panel.signin"
    access().control(who, signed_in=signing_in or (who.origin.may_control and signin.has_cookie()))
    if who.origin.foreign:
        raise Forbidden(
            "A page of another site may not use the panel. Behind a proxy, pass the Host header on, "
            "or set base_url."
        )
    if signing_in or who.is_admin or signin.has_key():
        return None
    if request.method == "GET" and signin.KEY_HEADER not in request.headers:
        return render_template("frame.html")  # its script asks again, with the key
    raise Unauthorized("This browser is not signed in. Run `meshgate panel`, and open its link.")


@blueprint.after_request
def protect(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


@blueprint.errorhandler(Exception)
def refused(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        return error
    refusal = as_refusal(error)
    barred = isinstance(refusal, Unauthorized | Forbidden)
    if request.method == "POST":  # a refused form is an ordinary answer, and no fault for a browser to log
        answer = {"ok": False, "field": refusal.field} | wording.refusal(refusal)
        return json(answer, refusal.status if barred else 200), refusal_headers(refusal)
    page = "signin.html" if isinstance(refusal, Unauthorized) else "refused.html"
    frame = {} if barred else pages.frame()
    return render_template(page, refusal=refusal, **frame), refusal.status, refusal_headers(refusal)
