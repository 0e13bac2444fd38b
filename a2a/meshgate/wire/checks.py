"""What an agent's message must be like. The hub and `meshgate.testing` both check it here."""

from fnmatch import fnmatchcase

import msgspec

from meshgate.errors import ContentTypeNotSupported, InvalidParams
from meshgate.wire import a2a
from meshgate.wire.presets import MEDIA_TYPE_PREFIX, Preset
from meshgate.wire.text import quoted

MAX_PARTS = 1000


def check_message(message: a2a.Message, preset: Preset) -> str:
    """Returns the skill that it names, if it names one."""
    _check_shape(message)
    skill = named_skill(message, preset)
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


def named_skill(message: a2a.Message, preset: Preset) -> str:
    """The skill that its metadata names, or else the one whose arguments a part is labelled as; or none."""
    named = message.metadata.get("skill") if message.metadata else None
    if named in (None, ""):
        return _hinted_skill(message, preset) if preset.skills else ""
    known = preset.skill_ids
    if named not in known:
        field = "message.metadata.skill"
        raise InvalidParams(f"{field}: {quoted(str(named))} is not one of {', '.join(known)}.", field=field)
    return str(named)


def _hinted_skill(message: a2a.Message, preset: Preset) -> str:
    """By the A2A extension Skill Invocation Hints, §4.2: the hints of two skills are as none."""
    labels = {_essence(part.media_type) for part in message.parts if part.media_type}
    typed = [skill.id for skill in preset.skills if skill.input_schema is not None] if labels else []
    hinted = [skill_id for skill_id in typed if preset.media_type(skill_id, "input") in labels]
    return hinted[0] if len(hinted) == 1 else ""


def _essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _check_media(message: a2a.Message, modes: list[str]) -> None:
    for place, part in enumerate(message.parts):
        usual = "text/plain" if part.text is not None else "application/octet-stream"
        media_type = part.media_type or (usual if part.data is msgspec.UNSET else "application/json")
        essence = _essence(media_type)
        if essence.startswith(MEDIA_TYPE_PREFIX) and part.data is not msgspec.UNSET:
            essence = "application/json"
        if not any(fnmatchcase(essence, mode.lower()) for mode in modes):
            field = f"message.parts[{place}]"
            raise ContentTypeNotSupported(
                f"{field}: this agent takes {', '.join(modes)}, not {quoted(media_type)}.", field=field
            )
