"""What an agent's message must be like. The hub and `meshgate.testing` both check it here."""

from fnmatch import fnmatchcase

import msgspec

from meshgate.errors import ContentTypeNotSupported, InvalidParams
from meshgate.wire import a2a
from meshgate.wire.presets import Preset
from meshgate.wire.text import quoted

MAX_PARTS = 1000


def check_message(message: a2a.Message, preset: Preset) -> str:
    """Returns the skill that it names, if it names one."""
    _check_shape(message)
    skill = _skill(message, preset)
    if preset.input_modes:
        _check_media(message, preset.input_modes)
    return skill


def _check_shape(message: a2a.Message) -> None:
    if not message.message_id:
        raise InvalidParams("message.messageId: is required.", field="message.messageId")
    if message.role != "ROLE_USER":
        raise InvalidParams("message.role: must be ROLE_USER.", field="message.role")
    if not 1 <= len(message.parts) <= MAX_PARTS:
        raise InvalidParams(f"message.parts: give from 1 to {MAX_PARTS} parts.", field="message.parts")


def _skill(message: a2a.Message, preset: Preset) -> str:
    named = message.metadata.get("skill") if message.metadata else None
    if named in (None, ""):
        return ""
    known = preset.skill_ids
    if named not in known:
        field = "message.metadata.skill"
        raise InvalidParams(f"{field}: {quoted(str(named))} is not one of {', '.join(known)}.", field=field)
    return str(named)


def _check_media(message: a2a.Message, modes: list[str]) -> None:
    for place, part in enumerate(message.parts):
        usual = "text/plain" if part.text is not None else "application/octet-stream"
        media_type = part.media_type or (usual if part.data is msgspec.UNSET else "application/json")
        if not any(fnmatchcase(media_type.partition(";")[0].strip().lower(), mode.lower()) for mode in modes):
            field = f"message.parts[{place}]"
            raise ContentTypeNotSupported(
                f"{field}: this agent takes {', '.join(modes)}, not {quoted(media_type)}.", field=field
            )
