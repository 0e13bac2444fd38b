"""A remote agent's refusal, as a `RemoteError` that names the cause and the cure."""

from typing import Any

from meshgate import errors
from meshgate.client.http.request import OUTCOME_UNKNOWN, Request
from meshgate.client.http.urls import shown
from meshgate.errors import OutcomeUnknown, RemoteError
from meshgate.wire import rpc
from meshgate.wire.text import quoted

# Causes that may pass by themselves.
TRANSIENT = frozenset({"dns", "refused", "unreachable", "disconnected", "unavailable", "rate_limited"})

_BY_CODE = {
    code: kind.code.lower() for kind, (code, _) in rpc.CODES.items() if issubclass(kind, errors.A2AError)
}
_REASONS = {*_BY_CODE.values(), "unavailable"}
_BY_STATUS = {
    401: ("unauthorized", "It did not accept the token. Check that it is this agent's, and still valid."),
    403: ("forbidden", "Ask its operator for a token that may call it."),
    404: ("not_found", "Check the URL, and that the agent is enabled."),
    413: ("too_large", "Send less, or send a file as a link."),
    429: ("rate_limited", "It limits how often it is called. Try again later."),
}


def refusal(request: Request, status: int, error: Any, token_advice: str) -> RemoteError:
    """For an HTTP error status, or an `error` object of either binding."""
    error = error if type(error) is dict else {}
    said = f", saying {quoted(words, 400)}" if type(words := error.get("message")) is str else ""
    where = shown(request.url)
    if status not in (401, 403, 413, 429) and (reason := _reason(error)):
        return RemoteError(f"{where} refused the request ({reason.upper()}){said}.", reason)
    text = f"{where} answered {'with an error' if status == 200 else f'HTTP {status}'}{said}."
    if status in _BY_STATUS:
        cause, cure = _BY_STATUS[status]
        return RemoteError(f"{text} {(status in (401, 403) and token_advice) or cure}", cause)
    if status < 500:
        return RemoteError(f"{text} Check that this is the URL of an A2A agent.", "protocol")
    if not request.only_reads and status != 503:
        return OutcomeUnknown(text + OUTCOME_UNKNOWN, "unavailable")
    return RemoteError(f"{text} It is failing or restarting. Try again later.", "unavailable")


def not_a2a(url: str, fault: str) -> RemoteError:
    return RemoteError(
        f"The answer of {shown(url)} is not A2A: {fault} Check the URL in its card.", "protocol"
    )


def _reason(error: dict[str, Any]) -> str:
    """The name of an A2A error: from its `ErrorInfo` (§9.5, §11.6), or else from its JSON-RPC code."""
    details = error.get("details") or error.get("data")
    for detail in details if type(details) is list else ():
        if type(detail) is dict and (reason := str(detail.get("reason")).lower()) in _REASONS:
            return reason
    return _BY_CODE.get(code, "") if type(code := error.get("code")) is int else ""
