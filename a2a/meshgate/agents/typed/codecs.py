"""One annotated type as a JSON Schema, and its values to and from JSON.

msgspec does the work, except for a type that holds a pydantic model. Its author has then imported pydantic,
and it is never imported otherwise.
"""

import dataclasses
import sys
from decimal import Decimal
from typing import Any, Literal, Protocol, get_args, get_type_hints, is_typeddict

import msgspec

from meshgate.wire.json import encode
from meshgate.wire.text import quoted

Schema = dict[str, Any]
Side = Literal["input", "output"]

_DECIMAL = {"type": "string", "format": "decimal"}


class Mismatch(ValueError):
    """A value does not fit its type. `path` leads to the wrong place in it, such as `.items[0].sku`."""

    def __init__(self, what: str, path: str = "") -> None:
        super().__init__(what)
        self.path = path


class Codec(Protocol):
    """Converts the values of one type."""

    def schema(self, side: Side, prefix: str = "") -> Schema:
        """The names in its `$defs` begin with `prefix`. Raises if JSON cannot express the type."""

    def load(self, value: Any) -> Any:
        """From JSON values. Raises `Mismatch`."""

    def dump(self, value: Any) -> Any:
        """To JSON values. Raises `Mismatch`."""


def codec_for(kind: Any) -> Codec:
    return _Pydantic(kind) if "pydantic" in sys.modules and _holds_pydantic(kind, set()) else _Msgspec(kind)


def to_builtins(value: object) -> Any:
    """Any value that a skill may give, as JSON values. Raises `Mismatch`."""
    try:
        return msgspec.to_builtins(value, str_keys=True, enc_hook=_dump_model)
    except (TypeError, ValueError, RecursionError) as error:
        raise Mismatch(str(error)) from None


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "__pydantic_serializer__"):
        raise TypeError(f"JSON has no form for a value of type {type(value).__name__}")
    return value.model_dump(mode="json", by_alias=True)


class _Msgspec:
    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._has_decimals = b'"format":"decimal"' in encode(msgspec.json.schema(kind))

    def schema(self, side: Side, prefix: str = "") -> Schema:
        [schema], named = msgspec.json.schema_components([self._kind], ref_template=_template(prefix))
        if named:
            schema["$defs"] = {prefix + name: one for name, one in named.items()}
        plain: Schema = msgspec.json.decode(encode(schema))
        if side == "output":
            _allow_numbers_for_decimals(plain)
        return plain

    def load(self, value: Any) -> Any:
        try:
            loaded = self._convert(value)
        except msgspec.ValidationError as error:
            what, _, path = str(error).partition(" - at `$")
            raise Mismatch(what, path.rstrip("`")) from None
        if self._has_decimals:
            _check_finite(msgspec.to_builtins(loaded, builtin_types=[Decimal]), "")
        return loaded

    def _convert(self, value: Any) -> Any:
        try:
            return msgspec.convert(value, self._kind, str_keys=True)
        except msgspec.ValidationError:
            return msgspec.convert(_whole_numbers(value), self._kind, str_keys=True)

    def dump(self, value: Any) -> Any:
        plain = to_builtins(value)
        self.load(plain)  # a dataclass does not check its own fields
        return plain


class _Pydantic:
    def __init__(self, kind: Any) -> None:
        from pydantic import TypeAdapter, ValidationError

        self._adapter, self._invalid = TypeAdapter[Any](kind), ValidationError

    def schema(self, side: Side, prefix: str = "") -> Schema:
        schema = self._adapter.json_schema(
            ref_template=_template(prefix).replace("{name}", "{model}"),
            mode="validation" if side == "input" else "serialization",
        )
        if "$defs" in schema:
            schema["$defs"] = {prefix + name: one for name, one in schema["$defs"].items()}
        return schema

    def load(self, value: Any) -> Any:
        try:
            return self._adapter.validate_json(encode(_whole_numbers(value)))
        except self._invalid as error:
            raise _first_fault(error) from None

    def dump(self, value: Any) -> Any:
        try:
            return self._adapter.dump_python(self._adapter.validate_python(value), mode="json", by_alias=True)
        except self._invalid as error:
            raise _first_fault(error) from None


def _template(prefix: str) -> str:
    return f"#/$defs/{prefix}{{name}}"


def _first_fault(error: Any) -> Mismatch:
    fault = error.errors(include_input=False, include_url=False)[0]
    steps = [
        f".{step}" if str(step).isidentifier() else f"[{quoted(step) if isinstance(step, str) else step}]"
        for step in fault["loc"]
    ]
    return Mismatch(fault["msg"], "".join(steps))


def _holds_pydantic(kind: Any, seen: set[int]) -> bool:
    """Also within containers and records, and in `Annotated`, where msgspec would ignore a constraint."""
    if hasattr(kind, "__pydantic_validator__"):
        return True
    if getattr(kind, "__module__", "").partition(".")[0] in ("pydantic", "pydantic_core", "annotated_types"):
        return True
    inside = list(get_args(kind))
    if (
        isinstance(kind, type)
        and (dataclasses.is_dataclass(kind) or is_typeddict(kind))
        and id(kind) not in seen
    ):
        seen.add(id(kind))
        inside += get_type_hints(kind, include_extras=True).values()
    return any(_holds_pydantic(one, seen) for one in inside)


def _whole_numbers(value: Any) -> Any:
    """Protobuf has one type of number, so the official A2A SDK sends 7 as 7.0."""
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) <= 2**53 else value
    if type(value) is dict:
        return {key: _whole_numbers(one) for key, one in value.items()}
    return [_whole_numbers(one) for one in value] if type(value) is list else value


def _check_finite(value: Any, path: str) -> None:
    """msgspec takes "NaN" and "Infinity" for decimals, and no sum of money is either."""
    if isinstance(value, Decimal) and not value.is_finite():
        raise Mismatch("Expected a finite decimal", path)
    if isinstance(value, dict):
        for key, one in value.items():
            _check_finite(one, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for place, one in enumerate(value):
            _check_finite(one, f"{path}[{place}]")


def _allow_numbers_for_decimals(schema: Any) -> None:
    """A function may give 0 where it declares a `Decimal`, and MCP clients check results by the schema."""
    if isinstance(schema, dict):
        if all(schema.get(key) == value for key, value in _DECIMAL.items()):
            schema["type"] = ["string", "number"]
            del schema["format"]
        schema = list(schema.values())
    for one in schema if isinstance(schema, list) else ():
        _allow_numbers_for_decimals(one)
