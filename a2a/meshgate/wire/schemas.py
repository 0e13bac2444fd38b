"""Typed skills on a card, by two draft extensions of A2A: Media Type Schemas and Skill Invocation Hints.

The first gives a JSON Schema for a media type, and the second gives each skill's media types.
"""

from typing import Any

import msgspec

from meshgate.wire.a2a import AgentCard, Extension
from meshgate.wire.json import encode
from meshgate.wire.presets import Preset, Shape, Skill
from meshgate.wire.tools import requiring_files

SCHEMAS_EXTENSION = "https://a2a-protocol.org/extensions/media-type-schemas/v1"
HINTS_EXTENSION = "https://a2a-protocol.org/extensions/skill-invocation-hints/v1"
MAX_REMOTE_SCHEMA_BYTES = 64 << 10  # it goes into every prompt of a model that has the tool
_OUTLINE_DEPTH = 3


class _SchemaEntry(Shape):
    media_type: str
    schema: Any = None  # an entry may have a URL instead, which is never fetched


class _Hint(Shape):
    skill_id: str
    canonical_input_mode: str
    canonical_output_mode: str = ""


class _Params(Shape):
    schemas: list[_SchemaEntry] = []
    skills: list[_Hint] = []


def card_extensions(preset: Preset) -> list[Extension]:
    """None for an agent that has no schemas."""
    entries, hints = [], []
    for skill in preset.skills:
        takes, gives = input_types(preset, skill), output_types(preset, skill)
        entries += [_SchemaEntry(one, skill.input_schema) for one in takes]
        entries += [_SchemaEntry(one, skill.output_schema) for one in gives]
        hints += [_Hint(skill.id, one, *gives) for one in takes]
    declared = [
        (SCHEMAS_EXTENSION, "The schemas of the skills' arguments and results.", _Params(schemas=entries)),
        (HINTS_EXTENSION, "A part with a skill's input mode names that skill.", _Params(skills=hints)),
    ]
    return [
        Extension(uri, about, params=plain)
        for uri, about, params in declared
        if (plain := msgspec.to_builtins(params))
    ]


def input_types(preset: Preset, skill: Skill) -> list[str]:
    """The media type of a skill's arguments, if it is typed."""
    return [] if skill.input_schema is None else [preset.media_type(skill.id, "input")]


def output_types(preset: Preset, skill: Skill) -> list[str]:
    return [] if skill.output_schema is None else [preset.media_type(skill.id, "output")]


def typed_inputs(card: AgentCard) -> dict[str, tuple[str, dict[str, Any]]]:
    """By skill id, the media type and schema of the arguments, where a remote's card has them."""
    entries = _params(card, SCHEMAS_EXTENSION).schemas
    schemas = {one.media_type.lower(): one.schema for one in entries if _is_usable(one.schema)}
    if not schemas:
        return {}
    hinted = {hint.skill_id: hint.canonical_input_mode for hint in _params(card, HINTS_EXTENSION).skills}
    found = {}
    for skill in card.skills:
        modes = [hinted[skill.id]] if skill.id in hinted else skill.input_modes or card.default_input_modes
        if mode := next((one for one in modes if one.lower() in schemas), ""):
            found[skill.id] = mode, schemas[mode.lower()]
    return found


def _params(card: AgentCard, uri: str) -> _Params:
    declared = next((one.params for one in card.capabilities.extensions if one.uri == uri), None)
    try:
        return msgspec.convert(declared or {}, _Params)
    except msgspec.ValidationError:
        return _Params()


def _is_usable(schema: Any) -> bool:
    return (
        isinstance(schema, dict)
        and schema.get("type") == "object"
        and isinstance(schema.get("properties", {}), dict)
        and isinstance(schema.get("required", []), list)
        and len(encode(schema)) <= MAX_REMOTE_SCHEMA_BYTES
    )


def summary(skill: Skill) -> str:
    """One line for a person or a model, such as `refund(order_id: integer): Pays an order back.`"""
    takes = "text" if skill.input_schema is None else outline(skill.input_schema)
    about = " ".join(skill.description.partition("\n\n")[0].split())[:300]
    return f"{skill.id}({takes})" + (f": {about}" if about else "")


def outline(schema: dict[str, Any]) -> str:
    """The fields of an object's schema, in short. A question mark follows the name of an optional one."""
    return _fields(requiring_files(schema), schema.get("$defs"), _OUTLINE_DEPTH)[:1000]


def _fields(schema: dict[str, Any], named: Any, depth: int) -> str:
    required = names if isinstance(names := schema.get("required"), list) else []
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_kind(one, named, depth - 1)}"
        for name, one in list(schema.get("properties", {}).items())[:20]
    )


def _kind(schema: Any, named: Any, depth: int) -> str:
    """A remote's schema may hold anything, so each shape is matched."""
    match schema:
        case {"$ref": str(reference)} if isinstance(named, dict):
            target = named.get(reference.rpartition("/")[2])
            return "any" if isinstance(target, dict) and "$ref" in target else _kind(target, named, depth)
        case {"title": "File"}:
            return "file"
        case {"enum": list(values)}:
            return " | ".join(encode(value).decode() for value in values[:20])
        case {"anyOf": list(choices)} if depth >= 0:
            return " | ".join(_kind(one, named, depth - 1) for one in choices[:5])
        case {"items": dict(items)} if depth >= 0:
            return f"[{_kind(items, named, depth - 1)}]"
        case {"properties": dict()} if depth > 0:
            return f"{{{_fields(schema, named, depth)}}}"
        case {"format": str(word)} | {"type": str(word)}:
            return word
    return "any"
