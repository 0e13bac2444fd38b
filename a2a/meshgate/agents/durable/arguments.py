"""The arguments of a journal entry: as bytes that are the same on every replay, and as a step's own copy."""

import copy
import dataclasses
import hashlib
import os
import re
from tempfile import gettempdir
from typing import Any

import msgspec

from meshgate.agents.typed.codecs import to_builtins
from meshgate.client.files import File
from meshgate.wire.json import encode

# What `tempfile` names, a turn's folders too, is new on each run, and may lie elsewhere on each worker.
_ROOTS = b"|".join(re.escape(os.fsencode(one)) for one in (os.path.realpath(gettempdir()), gettempdir()))
_TEMPORARY = re.compile(rb"(?:%b)/(?:meshgate-|tmp)[a-z0-9_]{8}\b" % _ROOTS)


def fingerprint(value: object) -> bytes:
    """Raises `TypeError` for a value that a replay could not tell from another."""
    try:
        data = encode(msgspec.to_builtins(value, str_keys=True, order="deterministic", enc_hook=_described))
    except (ValueError, RecursionError) as error:
        raise TypeError(str(error)) from None
    return _TEMPORARY.sub(b"~", data)


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _described(value: Any) -> object:
    if hasattr(type(value), "_journal_identity"):  # a turn or a child
        return value._journal_identity()
    if isinstance(value, File):
        # A path stands for its file: what is there may change, or be gone, after the step that used it.
        if value.path and value.path.name == value.name:
            return os.fspath(value.path)
        return [value.name, value.url or value.path or digest(value.content)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__.rpartition("<locals>.")[2]
    plain = to_builtins(value)
    if hasattr(value, "model_dump"):  # whose JSON form has each set in this process's own order
        return msgspec.to_builtins(value.model_dump(), str_keys=True, order="deterministic", enc_hook=str)
    return plain


def own_copy(value: Any) -> Any:
    """As `copied`, for an argument that may be anything. A record that holds more than data is shared."""
    try:
        fingerprint(value)
    except TypeError:
        return value
    return copied(value)


def copied(value: Any) -> Any:
    """A deep copy of containers and records. Anything else, such as a client, is shared.

    A replay skips a step, and so loses its changes to its arguments. With a copy the first run does too.
    """
    kind = type(value)
    if kind in (str, int, float, bool) or value is None:
        return value
    if kind in (list, tuple):
        return kind(map(copied, value))
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, one in value.items():
            twin[key] = copied(one)
        return twin
    if kind in (set, bytearray):
        return kind(value)
    if isinstance(value, msgspec.Struct):
        fields = {name: copied(getattr(value, name)) for name in value.__struct_fields__}
        return msgspec.structs.replace(value, **fields)
    if dataclasses.is_dataclass(kind):
        twin = copy.copy(value)
        for field in dataclasses.fields(kind):
            object.__setattr__(twin, field.name, copied(getattr(value, field.name)))
        return twin
    if hasattr(kind, "__pydantic_serializer__"):
        return value.model_copy(update={name: copied(one) for name, one in value})
    return value
