"""What an agent may return, and how it becomes A2A parts."""

import dataclasses
import functools
import json
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from meshgate.agents.typed.codecs import to_builtins
from meshgate.client.files import File
from meshgate.errors import Failed
from meshgate.wire.a2a import Part
from meshgate.wire.json import MAX_DEPTH, too_deep
from meshgate.wire.text import quoted

_ALLOWED = (
    "An agent may return or yield a str, a dict, list, dataclass or model of JSON values, a File, "
    "an Artifact or a Reply. To give several, yield each."
)
_WRITTEN_AS_TEXT = (Decimal, date, time, timedelta, UUID, Enum)


class Artifact:
    """A further named output. Each part is a str, a dict, list or dataclass, or a `File`."""

    __slots__ = ("name", "parts")

    def __init__(self, name: str, *parts: object) -> None:
        self.name = name
        self.parts = parts

    def __repr__(self) -> str:
        return f"Artifact{(self.name, *self.parts)!r}"


class Reply:
    """A plain message in answer; where the caller already has the task, its closing message."""

    __slots__ = ("parts",)

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def __repr__(self) -> str:
        return f"Reply({', '.join(map(repr, self.parts))})"


class DataPart:
    """Any JSON value as a data part, even a number or a string. A typed skill's results become these."""

    __slots__ = ("media_type", "value")

    def __init__(self, value: object, media_type: str = "") -> None:
        self.value, self.media_type = value, media_type


class Unsendable(Failed):
    """The agent gave a value that cannot go to the hub. The text says what to give instead."""

    def __init__(self, what: str, cure: str = _ALLOWED) -> None:
        super().__init__(f"The agent gave {what}, which cannot be sent. {cure}")
        self.what = what


def too_large(limit: int) -> Unsendable:
    return Unsendable(
        f"more than {limit:,} bytes of JSON (in which files grow by a third)",
        "Give less, give a File with a url, or raise max_output_bytes on the hub.",
    )


def to_part(value: object, limit: int) -> Part:
    """No file of more than `limit` bytes is read."""
    if isinstance(value, str):
        return Part(to_text(value))
    if isinstance(value, File):
        return _file_part(value, limit)
    if isinstance(value, dict | list) or _is_record(value) or _is_model(value):
        return Part(data=to_json(value, _encode_result))
    if isinstance(value, DataPart):
        return Part(data=to_json(value.value), media_type=value.media_type)
    raise Unsendable(f"a value of type {type(value).__name__}")


def to_text(text: object) -> str:
    if not isinstance(text, str):
        raise Unsendable(f"a value of type {type(text).__name__} where text belongs", "Give a str.")
    if not text.isascii():
        _utf8(text)
    return str.__str__(text)  # of exactly that type


def to_json(value: object, encode: Callable[[object], str] | None = None) -> msgspec.Raw:
    """By the standard library, which refuses what msgspec would change: NaN, sets, bytes."""
    try:
        data = _utf8((encode or _encode)(value))
        if data.count(b"{") + data.count(b"[") > MAX_DEPTH and too_deep(json.loads(data)):
            raise RecursionError
    except RecursionError:
        raise Unsendable(f"data nested more than {MAX_DEPTH} levels deep") from None
    except (TypeError, ValueError) as error:
        raise Unsendable(f"data that is not JSON ({error})") from None
    return msgspec.Raw(data)


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _fields(value: Any) -> dict[str, Any]:
    if not _is_record(value):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _is_model(value: object) -> bool:
    return isinstance(value, msgspec.Struct) or hasattr(type(value), "__pydantic_serializer__")


def _fields_or_text(value: Any) -> Any:
    """A result may hold what a step gives. `turn.state` may not, as it would come back changed."""
    return to_builtins(value) if isinstance(value, _WRITTEN_AS_TEXT) or _is_model(value) else _fields(value)


_encoder = functools.partial(json.JSONEncoder, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_encode, _encode_result = _encoder(default=_fields).encode, _encoder(default=_fields_or_text).encode


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Unsendable(
            "text with a lone surrogate", "Give valid Unicode, or the bytes as a File."
        ) from None


def _file_part(file: File, limit: int) -> Part:
    name, media_type = to_text(file.name), to_text(file.media_type)
    if file.url is not None:
        return Part(url=to_text(file.url), filename=name, media_type=media_type)
    try:
        if file.path and file.path.stat().st_size > limit:
            raise too_large(limit)
        if file.path and not file.path.is_file():
            raise OSError(0, "not a regular file")
        content = file.content
    except OSError as error:
        what = f"the file {quoted(name)} that it cannot read ({error.strerror})"
        raise Unsendable(what, "A File needs content=, url=, or the path= of a readable file.") from None
    if not isinstance(content, bytes | bytearray):
        raise Unsendable(f"a File whose content has type {type(content).__name__}", "Give bytes or a str.")
    return Part(raw=content, filename=name, media_type=media_type)
