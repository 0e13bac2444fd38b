"""Why a request to a remote agent failed, as a `RemoteError` that names the cause and the cure."""

import socket
import ssl
from collections.abc import Iterator
from typing import Any

from meshgate import errors
from meshgate.client.a2a.urls import shown
from meshgate.errors import OutcomeUnknown, RemoteError, RemoteTimeout
from meshgate.wire import rpc
from meshgate.wire.text import quoted

# Causes that may pass by themselves.
PASSING = frozenset({"dns", "refused", "unreachable", "disconnected", "unavailable", "rate_limited"})

_UNKNOWN = " The outcome is unknown: it may have run the request, so that was not repeated."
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


def network(error: Exception, url: str, seconds: float, *, may_have_run: bool) -> RemoteError:
    """For a request that got no whole answer."""
    *_, root = causes(error)
    where, unknown = shown(url), _UNKNOWN if may_have_run else ""
    if isinstance(root, TimeoutError):
        text = f"{where} did not answer within the timeout of {seconds:g} s. Raise it, or check the remote."
        return RemoteTimeout(text + unknown, "timeout")
    cause, text = _network_cause(root, where)
    return (OutcomeUnknown if may_have_run else RemoteError)(text + unknown, cause)


def refusal(url: str, status: int, error: Any, *, token_advice: str, may_have_run: bool) -> RemoteError:
    """For an HTTP error status, or an `error` object of either binding."""
    error = error if type(error) is dict else {}
    said = f", saying {quoted(words, 400)}" if type(words := error.get("message")) is str else ""
    where = shown(url)
    if status not in (401, 403, 413, 429) and (reason := _reason(error)):
        return RemoteError(f"{where} refused the request ({reason.upper()}){said}.", reason)
    text = f"{where} answered {'with an error' if status == 200 else f'HTTP {status}'}{said}."
    if status in _BY_STATUS:
        cause, cure = _BY_STATUS[status]
        return RemoteError(f"{text} {(status in (401, 403) and token_advice) or cure}", cause)
    if status < 500:
        return RemoteError(f"{text} Check that this is the URL of an A2A agent.", "protocol")
    if may_have_run and status != 503:
        return OutcomeUnknown(text + _UNKNOWN, "unavailable")
    return RemoteError(f"{text} It is failing or restarting. Try again later.", "unavailable")


def not_a2a(url: str, fault: str) -> RemoteError:
    return RemoteError(
        f"The answer of {shown(url)} is not A2A: {fault} Check the URL in its card.", "protocol"
    )


def _network_cause(root: BaseException, where: str) -> tuple[str, str]:
    detail = quoted(str(root), 200)
    match root:
        case socket.gaierror():
            return "dns", f"The host of {where} is not in DNS ({detail}). Check its spelling."
        case ssl.SSLError():
            cure = "Check its certificate and that it speaks HTTPS. REQUESTS_CA_BUNDLE names a private CA."
            return "tls", f"TLS with {where} failed ({detail}). {cure}"
        case ConnectionRefusedError():
            return "refused", f"Connection refused by {where}. Check the port, and that the agent is running."
        case OSError() if not isinstance(root, ConnectionError):
            return "unreachable", f"{where} cannot be reached ({detail}). Check the network and any proxy."
    return "disconnected", f"{where} broke off, or does not speak HTTP ({detail})."


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """From what requests or urllib3 raised, down to the error that they wrapped."""
    while error:
        yield error
        if not type(error).__module__.startswith(("requests", "urllib3")):
            return
        given = next((one for one in error.args if isinstance(one, BaseException)), None)
        error = given or error.__cause__  # its __context__ may be an error that the caller is handling


def _reason(error: dict[str, Any]) -> str:
    """The name of an A2A error: from its `ErrorInfo` (§9.5, §11.6), or else from its JSON-RPC code."""
    details = error.get("details") or error.get("data")
    for detail in details if type(details) is list else ():
        if type(detail) is dict and (reason := str(detail.get("reason")).lower()) in _REASONS:
            return reason
    return _BY_CODE.get(code, "") if type(code := error.get("code")) is int else ""
