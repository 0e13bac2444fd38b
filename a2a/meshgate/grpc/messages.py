"""Between protobuf's bytes and ProtoJSON, for the types of the official SDK."""

from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc import (  # type: ignore[import-untyped]
    code_pb2,
    error_details_pb2,  # noqa: F401  (it registers the types of a status's details)
    status_pb2,
)

from meshgate.errors import InvalidAgentResponse, InvalidParams
from meshgate.wire.text import quoted


def request_in(kind: type[Message], data: bytes) -> tuple[str, bytes]:
    """The request's tenant, and the rest of it in JSON."""
    try:
        params = json_format.MessageToDict(kind.FromString(data))
    except (DecodeError, json_format.Error, ValueError) as error:
        raise InvalidParams(f"This is not a valid {kind.__name__}: {quoted(str(error), 200)}.") from None
    return params.pop("tenant", ""), msgspec.json.encode(params)


def result_out(kind: type[Message], result: bytes) -> bytes:
    try:
        message = json_format.ParseDict(msgspec.json.decode(result), kind(), ignore_unknown_fields=True)
    except (json_format.Error, OverflowError) as error:
        why = quoted(str(error)[-200:], 200)
        raise InvalidAgentResponse(f"Protobuf cannot hold this result: {why}. Use JSON-RPC.") from None
    return message.SerializeToString()


def status_of(error: dict[str, Any]) -> status_pb2.Status:
    """From the `error` member of an HTTP+JSON answer, which is a google.rpc.Status too."""
    fields = {"code": code_pb2.Code.Value(error["status"]), "message": error["message"]}
    return json_format.ParseDict(fields | {"details": error["details"]}, status_pb2.Status())
