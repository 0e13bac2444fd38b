"""A remote agent's refusal, as a `RemoteError` that names the cause and the cure."""

from typing import Any

from meshgate import errors
from meshgate.client.http.request import OUTCOME_UNKNOWN, Request
from meshgate.client.http.urls import shown
from meshgate.errors import OutcomeUnknown, RemoteError
from meshgate.wire import json, rpc
from meshgate.wire.text import quoted

# Causes that may pass by themselves.
TRANSIENT = frozenset({"dns", "refused", "unreachable", "disconnected", "unavailable", "rate_limited"})

MAX_READ = 16 << 10  # of an answer that is not A2A, to quote from
_BY_CODE = {
    code: kind.code.lower() for kind, (code, _) in rpc.CODES.items() if issubclass(kind, errors.A2AError)
}
_REASONS = {*_BY_CODE.values(), "unavailable"}
_BY_STATUS = {
    401: ("unauthorized", ""),
    403: ("forbidden", ""),
    404: ("not_found", "Check the URL, and that the agent is enabled."),
    405: ("not_found", "It does not offer that here. Check the URL."),
    413: ("too_large", "Send less, or send a file as a link."),
    429: ("rate_limited", "It limits how often it is called. Try again later, or with a longer timeout."),
    501: ("unsupported_operation", "It does not offer that."),
    507: ("too_large", "It has no room for more."),
}


def refusal(request: Request, status: int, error: Any, said: str, token_advice: str) -> RemoteError:
    """For an HTTP error status, or an `error` object of any binding. `said` is the remote's own words."""
    where, said = shown(request.url), said and f", saying {quoted(said, 400)}"
    if status not in (401, 403, 413, 429) and type(error) is dict and (reason := _reason(error)):
        return RemoteError(f"{where} refused the request ({reason.upper()}){said}.", reason)
    text = f"{where} answered {'with an error' if status == 200 else f'HTTP {status}'}{said}."
    if status in _BY_STATUS:
        cause, cure = _BY_STATUS[status]
        return RemoteError(f"{text} {token_advice if status in (401, 403) else cure}", cause)
    if status < 500:
        return RemoteError(f"{text} Check that this is the URL of an A2A agent.", "protocol")
    if not request.only_reads and status != 503:
        return OutcomeUnknown(text + OUTCOME_UNKNOWN, "unavailable")
    return RemoteError(f"{text} It is failing or restarting. Try again later.", "unavailable")


def words(error: Any, body: bytes) -> str:
    """What a remote said of its refusal: in an `error`, or else in a body that is not a web page."""
    if not error and not body.lstrip().startswith(b"<"):
        try:
            value = json.decode(body[:MAX_READ])
        except errors.Refused:
            value = body[:MAX_READ].decode(errors="replace").strip()
        error = value.get("error") or value.get("detail") or value if type(value) is dict else value
    said = error.get("message", error) if type(error) is dict else error
    return str(said or "")[:MAX_READ]


def not_a2a(url: str, fault: str) -> RemoteError:
    text = f"The answer of {shown(url)} is not A2A: {fault} Check the URL in its card."
    return RemoteError(text, "protocol")


def _reason(error: dict[str, Any]) -> str:
    """The name of an A2A error: from its `ErrorInfo` (§9.5, §11.6), or else from its JSON-RPC code."""
    details = error.get("details") or error.get("data")
    for detail in details if type(details) is list else ():
        if type(detail) is dict and (reason := str(detail.get("reason")).lower()) in _REASONS:
            return reason
    return _BY_CODE.get(code, "") if type(code := error.get("code")) is int else ""
