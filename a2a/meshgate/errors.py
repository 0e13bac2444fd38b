"""Every error that meshgate raises. `code` is stable; each binding maps it by table."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meshgate.client.a2a.result import Result


class MeshgateError(Exception):
    """The base of them all. The text says what happened and what to do."""

    code = "error"


class SetupError(MeshgateError):
    """A setting, an agent file, the home or the port keeps a process from starting."""

    code = "setup"


class Timeout(MeshgateError, TimeoutError):
    code = "timeout"


class HubUnreachable(MeshgateError, ConnectionError):
    code = "hub_unreachable"


class NotConnected(MeshgateError):
    """The membership was closed."""

    code = "not_connected"


class DeliveryFailed(MeshgateError):
    """The recipient refused the message, or left before it took it."""

    code = "delivery_failed"


class TaskFailed(MeshgateError):
    """A task ended as failed, rejected or cancelled."""

    code = "task_failed"

    def __init__(
        self, message: str, state: str = "TASK_STATE_FAILED", result: "Result | None" = None
    ) -> None:
        super().__init__(message)
        self.state = state
        self.result = result


class RemoteError(MeshgateError):
    """A remote A2A agent could not be used. `cause` is a short stable word, such as `dns` or `tls`."""

    code = "remote"

    def __init__(self, message: str, cause: str = "protocol") -> None:
        super().__init__(message)
        self.cause = cause


class RemoteTimeout(RemoteError, Timeout):
    code = "timeout"


class OutcomeUnknown(RemoteError):
    """The message left, and no answer came: the remote may or may not have run it."""

    code = "outcome_unknown"


# Refusals: the request was understood or not, but nothing was changed.


class Refused(MeshgateError):
    code = "refused"
    status = 400

    def __init__(self, message: str, *, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class BadRequest(Refused):
    code = "bad_request"


class Unauthorized(Refused):
    code = "unauthorized"
    status = 401


class Forbidden(Refused):
    code = "forbidden"
    status = 403


class NotFound(Refused):
    code = "not_found"
    status = 404


class WrongVerb(Refused):
    code = "wrong_verb"
    status = 405

    def __init__(self, message: str, *, allow: str = "") -> None:
        super().__init__(message)
        self.allow = allow


class Conflict(Refused):
    code = "conflict"
    status = 409


class Canceled(Refused):
    """The task that this call was made for has ended."""

    code = "canceled"
    status = 409


class TooLarge(Refused):
    code = "too_large"
    status = 413


class NotJson(Refused):
    code = "not_json"
    status = 415


class RateLimited(Refused):
    code = "rate_limited"
    status = 429

    def __init__(self, message: str, *, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(Refused):
    """Storage takes no writes, or the hub is stopping. The same request may be sent again."""

    code = "unavailable"
    status = 503
    retry_after = 1  # 0 if sending it again could run it twice


# The mesh: the codes are those of protocol 3.


class MeshError(Refused):
    pass


class InvalidFrame(MeshError):
    code = "invalid_frame"


class UnknownProject(MeshError):
    code = "unknown_project"
    status = 404


class ProtocolMismatch(MeshError):
    code = "protocol_mismatch"


class NameInUse(MeshError):
    code = "name_in_use"
    status = 409


class ClaimRejected(MeshError):
    code = "claim_rejected"


class RecipientNotPresent(MeshError):
    code = "recipient_not_present"
    status = 404


class MessageIdConflict(MeshError):
    code = "message_id_conflict"
    status = 409


class UnknownReply(MeshError):
    code = "unknown_reply"


class PayloadTooLarge(MeshError):
    code = "payload_too_large"
    status = 413


class MessageRejected(MeshError):
    code = "message_rejected"


# A2A: the codes are the reasons of section 5.4, and JSON-RPC's own four.


class A2AError(Refused):
    pass


class ParseError(A2AError):
    code = "JSON_PARSE"


class InvalidRequest(A2AError):
    code = "INVALID_REQUEST"


class MethodNotFound(A2AError):
    code = "METHOD_NOT_FOUND"
    status = 404


class InvalidParams(A2AError):
    code = "INVALID_PARAMS"


class InternalError(A2AError):
    code = "INTERNAL_ERROR"
    status = 500


class TaskNotFound(A2AError):
    code = "TASK_NOT_FOUND"
    status = 404


class TaskNotCancelable(A2AError):
    code = "TASK_NOT_CANCELABLE"


class PushNotificationNotSupported(A2AError):
    code = "PUSH_NOTIFICATION_NOT_SUPPORTED"


class UnsupportedOperation(A2AError):
    code = "UNSUPPORTED_OPERATION"


class ContentTypeNotSupported(A2AError):
    code = "CONTENT_TYPE_NOT_SUPPORTED"


class InvalidAgentResponse(A2AError):
    code = "INVALID_AGENT_RESPONSE"
    status = 500


class ExtendedCardNotConfigured(A2AError):
    code = "EXTENDED_AGENT_CARD_NOT_CONFIGURED"


class ExtensionSupportRequired(A2AError):
    code = "EXTENSION_SUPPORT_REQUIRED"


class VersionNotSupported(A2AError):
    code = "VERSION_NOT_SUPPORTED"


# What an agent raises to end its turn. The text goes to the caller.


class TurnEnded(Exception):
    state = "TASK_STATE_FAILED"


class InputRequired(TurnEnded):
    """Asks the caller a question. The answer calls the function again."""

    state = "TASK_STATE_INPUT_REQUIRED"


class AuthRequired(TurnEnded):
    """Asks the caller to authorise something. The next message calls the function again."""

    state = "TASK_STATE_AUTH_REQUIRED"


class Rejected(TurnEnded):
    """Declines the task."""

    state = "TASK_STATE_REJECTED"


class Failed(TurnEnded):
    """Fails the task."""


def from_code(code: str, message: str) -> MeshgateError:
    """Rebuilds an error that crossed the wire."""
    kinds: list[type[MeshgateError]] = [MeshgateError]
    for kind in kinds:
        if kind.code == code:
            return kind(message)
        kinds.extend(kind.__subclasses__())
    return Refused(message)
