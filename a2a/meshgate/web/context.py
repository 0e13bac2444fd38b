"""What every Flask view needs: the hub, the caller, and JSON in and out."""

from typing import Any, TypeVar

import msgspec
from flask import Response, current_app, request

from meshgate.control.core import Core
from meshgate.errors import BadRequest
from meshgate.gateway.access.principal import Origin, Principal
from meshgate.gateway.access.rules import Access
from meshgate.web import bodies
from meshgate.web.origins import bearer
from meshgate.wire.json import encode
from meshgate.wire.protojson import explain

T = TypeVar("T")


def core() -> Core:
    found: Core = current_app.extensions["core"]
    return found


def access() -> Access:
    return core().access


def origin() -> Origin:
    found: Origin = current_app.extensions["origins"].of(request.environ)
    return found


def caller() -> Principal:
    return access().identify(origin(), bearer(request.environ))


def body(kind: type[T], limit: int) -> T:
    return converted(bodies.read_json(request.environ, limit), kind)


def converted(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        what, field = explain(error)
        raise BadRequest(f"{field or 'The body'}: {what}.", field=field) from None


def number(name: str, default: int) -> int:
    """A whole number from the query."""
    try:
        return int(request.args.get(name) or default)
    except ValueError:
        raise BadRequest(f"{name}: must be a whole number.", field=name) from None


def json(value: Any, status: int = 200) -> Response:
    return Response(encode(value), status, mimetype="application/json")
