"""Between protobuf's bytes and ProtoJSON, for the types of the official SDK."""

from base64 import b64decode
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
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
        return kind(**_arguments(kind.DESCRIPTOR, msgspec.json.decode(result))).SerializeToString()
    except (json_format.Error, DecodeError, OverflowError) as error:
        why = quoted(str(error)[-200:], 200)
        raise InvalidAgentResponse(f"Protobuf cannot hold this result: {why}. Use JSON-RPC.") from None


def _arguments(descriptor: Any, value: dict[str, Any]) -> dict[str, Any]:
    """The keywords from which protobuf builds a message in C. `ParseDict` takes five times as long."""
    fields, arguments = _fields(descriptor), {}
    for key, item in value.items():
        if key in fields:  # a card has fields of 0.3 too
            name, convert = fields[key]
            arguments[name] = convert(item) if convert else item
    return arguments


@cache
def _fields(descriptor: Any) -> dict[str, tuple[str, Callable[[Any], Any] | None]]:
    return {field.json_name: (field.name, _converter(field)) for field in descriptor.fields}


def _converter(field: Any) -> Callable[[Any], Any] | None:
    kind = field.message_type
    if kind is None:
        return b64decode if field.type == FieldDescriptor.TYPE_BYTES else None
    if kind.full_name == "google.protobuf.Timestamp":
        return datetime.fromisoformat
    if kind.full_name.startswith("google.protobuf."):  # Struct and Value
        return lambda value: json_format.ParseDict(value, GetMessageClass(kind)())
    if kind.GetOptions().map_entry:
        each = _converter(kind.fields_by_name["value"])
        return each and (lambda entries: {key: each(value) for key, value in entries.items()})
    one = partial(_arguments, kind)
    return (lambda items: list(map(one, items))) if field.is_repeated else one


def status_of(error: dict[str, Any]) -> status_pb2.Status:
    """From the `error` member of an HTTP+JSON answer, which is a google.rpc.Status too."""
    fields = {"code": code_pb2.Code.Value(error["status"]), "message": error["message"]}
    return json_format.ParseDict(fields | {"details": error["details"]}, status_pb2.Status())
