"""The console's form for a typed skill: a field for each argument in its JSON Schema, and the way back."""

import re
from typing import Any, NamedTuple

import msgspec

from meshgate.errors import BadRequest
from meshgate.wire import states
from meshgate.wire.json import encode

PREFIX = "data."  # begins the name of each field, whose value is posted as JSON text

# How a typed skill rejects an argument: its name, the path to a place in it, the fault, the signature.
_FAULT = re.compile(r"(\w+)([.\[].*?)?: (.+?)(?: The skill \S+ takes .*)?", re.DOTALL)


class Argument(NamedTuple):
    name: str
    kind: str  # file, choice, string, integer, number, or json for all the rest
    required: bool
    about: str
    default: str  # in JSON; empty if it has none
    choices: dict[str, str]  # labels, by their values in JSON
    example: str


def of(schema: dict[str, Any]) -> list[Argument]:
    found = []
    for name, declared in schema.get("properties", {}).items():
        one = _resolved(declared, schema)
        is_file = "File" in (one.get("title"), _resolved(one.get("items"), schema).get("title"))
        values = [True, False] if one.get("type") == "boolean" else one.get("enum", [])
        plain = one.get("type") in ("string", "integer", "number")
        found.append(
            Argument(
                name,
                "file" if is_file else "choice" if values else one["type"] if plain else "json",
                name in schema.get("required", ()),
                str(one.get("description", "")),
                _json(one["default"]) if "default" in one else "",
                {_json(value): value if isinstance(value, str) else _json(value) for value in values},
                str(one.get("format", "")) if plain else _json(example(one, schema)),
            )
        )
    return found


def example(declared: Any, schema: dict[str, Any], depth: int = 3) -> Any:
    """A value of the right shape, to be filled in."""
    one = _resolved(declared, schema)
    if one.get("enum"):
        return one["enum"][0]
    if one.get("type") == "object":
        fields = one.get("properties", {}) if depth else {}
        return {name: example(inner, schema, depth - 1) for name, inner in fields.items()}
    if one.get("type") == "array":
        return [example(one.get("items"), schema, depth - 1)] if depth else []
    return {"string": "", "integer": 0, "number": 0, "boolean": False}.get(str(one.get("type")))


def gathered(fields: dict[str, Any]) -> dict[str, Any]:
    """A posted form, with its arguments gathered into `data`."""
    for name in [name for name in fields if name.startswith(PREFIX)]:
        try:
            value = msgspec.json.decode(fields.pop(name))
            fields["data"] = fields.get("data", {}) | {name.removeprefix(PREFIX): value}
        except (ValueError, TypeError, RecursionError):
            raise BadRequest(f"{name}: this is not valid JSON.", field=name) from None
    return fields


def rejected(arguments: list[Argument], task: dict[str, Any]) -> BadRequest | None:
    """The task's rejection as a refusal of one of the form's fields, if it names an argument."""
    fault = task["state"] == states.REJECTED and _FAULT.fullmatch(task.get("statusText", ""))
    if not fault or not (one := next((one for one in arguments if one.name == fault[1]), None)):
        return None
    field = "attachments" if one.kind == "file" else PREFIX + one.name
    place = f"{fault[2].removeprefix('.')}: " if fault[2] else ""
    return BadRequest(f"{field}: {place}{fault[3]}", field=field)


def _resolved(declared: Any, schema: dict[str, Any]) -> dict[str, Any]:
    """With its reference followed; and of a value that may be null, what it is otherwise."""
    one = declared if isinstance(declared, dict) else {}
    others = [option for option in one.get("anyOf", ()) if option != {"type": "null"}]
    one = one | others[0] if len(others) == 1 and isinstance(others[0], dict) else one
    return {**schema.get("$defs", {}).get(one.get("$ref", "").removeprefix("#/$defs/"), {}), **one}


def _json(value: Any) -> str:
    return encode(value).decode()
