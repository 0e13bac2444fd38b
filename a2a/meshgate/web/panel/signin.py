"""Signs a browser in, with a cookie and a key. Neither is any use alone.

No script can read the cookie, but a browser gives it to every port of the host. The key stays in the
storage of the panel's own origin, and travels in a header that no other site can have a browser send.
"""

import msgspec
from flask import Blueprint, Response, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import wrappers

from meshgate.control import signins
from meshgate.errors import BadRequest
from meshgate.web.context import access, body, caller, core, json

KEY_HEADER = "Panel-Key"
COOKIE_PREFIX = "meshgate-"

blueprint = Blueprint("signin", __name__)


class _Typed(msgspec.Struct):
    token: str


def has_cookie() -> bool:
    return bool(_cookies())


def has_key() -> bool:
    return any(sign_in.has_key(request.headers.get(KEY_HEADER, "")) for _, _, sign_in in _cookies())


@blueprint.post("/link")
def link() -> Response:
    """For the admin token alone, so that a browser cannot prolong its own sign-in."""
    access().control(admin := caller())
    return json({"ok": True, "path": signins.link(core(), admin.digest)})


@blueprint.get("/signin")
def by_link() -> ResponseReturnValue:
    ticket = request.args.get("ticket")
    if ticket is None:
        return render_template("signin.html", stale="stale" in request.args)
    begun = signins.redeem(core(), ticket)
    if begun is None:
        return redirect("signin?stale", 303)
    cookie, key = begun
    return _with_cookie(redirect(f"mesh#key={key}", 303), cookie)


@blueprint.post("/signin")
def by_token() -> ResponseReturnValue:
    typed = body(_Typed, 8192).token
    who = access().identify(caller().origin, typed.strip())
    if not who.is_admin:
        raise BadRequest("That is not the admin token. It is in the home's admin.token.", field="token")
    cookie, key = signins.begin(core(), who.digest)
    return _with_cookie(json({"ok": True, "key": key}), cookie)


@blueprint.post("/signout")
def sign_out() -> Response:
    response = json({"ok": True, "key": ""})
    if has_key():
        cookies = _cookies()
        signins.end(core(), [value for _, value, _ in cookies])
        for name, _, _ in cookies:
            response.delete_cookie(name, path=None)
    return response


def _with_cookie(response: wrappers.Response, cookie: str) -> wrappers.Response:
    """With no path, a browser takes the folder of this URL, whatever prefix a proxy has put before it."""
    name = COOKIE_PREFIX + signins.hub_mark(core())
    secure = request.is_secure or request.headers.get("X-Forwarded-Proto") == "https"
    response.set_cookie(
        name, cookie, signins.COOKIE_SECONDS, path=None, secure=secure, httponly=True, samesite="Lax"
    )
    return response


def _cookies() -> list[tuple[str, str, signins.SignIn]]:
    """The name, value and sign-in of those that are good here. Other hubs on this host have theirs."""
    return [
        (name, value, sign_in)
        for name, value in request.cookies.items(multi=True)
        if name.startswith(COOKIE_PREFIX) and (sign_in := signins.find(core(), "cookie", value))
    ]
