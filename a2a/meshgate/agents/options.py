"""Checks the options of `@agent`, and makes the `Preset` that a worker offers."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from meshgate.errors import BadRequest, SetupError
from meshgate.wire.mesh import check_name
from meshgate.wire.presets import Preset
from meshgate.wire.text import did_you_mean, quoted

_VERSIONS = ("1.0", "0.3")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[!-+\--~]+")  # no comma, which separates them in a header
_CRON_EXAMPLE = 'schedule="0 8 * * 1-5" for 08:00 from Monday to Friday'


def preset_from(options: dict[str, Any]) -> Preset:
    fields = {field.name: field.type for field in msgspec.structs.fields(Preset)}
    values = {}
    for key, value in options.items():
        if key not in fields:
            hint = did_you_mean(key, fields) or f" The options are: {', '.join(fields)}."
            raise SetupError(f"@agent has no option {quoted(key)}.{hint}")
        if key == "skills" and isinstance(value, list | tuple):
            value = [_skill(one) for one in value]
        if key == "extensions" and isinstance(value, list | tuple):
            value = [{"uri": one} if isinstance(one, str) else one for one in value]
        try:
            values[key] = msgspec.json.decode(msgspec.json.encode(value), type=fields[key])
        except (TypeError, ValueError, msgspec.ValidationError) as error:
            raise SetupError(f"@agent({key}={value!r:.80}) is wrong: {error}.") from None
    timeout = options.get("timeout")
    _require(timeout is None or 0 <= timeout < math.inf, "timeout must be a number of seconds; 0 is no limit")
    preset = Preset(**values)
    _check(preset)
    _check_extensions(preset)
    if preset.schedule or preset.timezone:
        _check_schedule(preset)
    return preset


def _skill(skill: object) -> object:
    if isinstance(skill, str):
        return {"id": skill}
    if isinstance(skill, Mapping):
        return {
            re.sub("_[ms]", lambda found: found[0][1].upper(), str(key)): value
            for key, value in skill.items()
        }
    return skill


def _check(preset: Preset) -> None:
    try:
        check_name("member name", preset.name)
    except BadRequest as error:
        raise SetupError(f'{error} Name the agent with @agent(name="...").') from None
    try:
        if preset.project:
            check_name("project name", preset.project)
    except BadRequest as error:
        raise SetupError(str(error)) from None
    ids = [skill.id for skill in preset.skills]
    _require(all(ids) and len(set(ids)) == len(ids), "each of skills needs an id of its own")
    _require(
        all(
            skill.input_schema is None or skill.input_schema.get("type") == "object"
            for skill in preset.skills
        ),
        'a skill\'s input_schema must say "type": "object"',
    )
    _require(preset.retries >= 0, "retries must be 0 or more")
    _require(preset.concurrency >= 1, "concurrency must be 1 or more")
    _require(
        all("/" in mode for mode in preset.input_modes), 'input_modes are media types, such as "image/png"'
    )
    _require(
        bool(preset.versions) and set(preset.versions) <= set(_VERSIONS),
        'versions takes "1.0", "0.3" or both',
    )


def _check_extensions(preset: Preset) -> None:
    uris = [extension.uri for extension in preset.extensions]
    _require(
        all(map(_URI.fullmatch, uris)) and len(set(uris)) == len(uris),
        'each of extensions needs a URI of its own, such as "https://example.com/ext/units/v1"',
    )


def _check_schedule(preset: Preset) -> None:
    from datetime import datetime
    from zoneinfo import ZoneInfo, available_timezones

    from cronsim import CronSim, CronSimError

    _require(bool(preset.schedule), f"timezone is that of a schedule. Add one, as in {_CRON_EXAMPLE}")
    try:
        zone = ZoneInfo(preset.timezone or "UTC")
    except (KeyError, ValueError, OSError):
        wanted, known = preset.timezone.lower().replace(" ", "_"), sorted(available_timezones())
        meant = [name for name in known if wanted in (name.lower(), name.lower().rpartition("/")[2])]
        hint = f" Did you mean {quoted(meant[0])}?" if meant else did_you_mean(preset.timezone, known)
        raise SetupError(
            f"@agent(timezone={quoted(preset.timezone)}) is not a time zone that this machine knows. "
            f'Write a name of the tz database, such as "Europe/Berlin" or "UTC".{hint}'
        ) from None
    try:
        next(CronSim(preset.schedule, datetime.now(zone)))
    except (CronSimError, StopIteration) as error:
        cause = str(error).lower() or "it is never due"
        raise SetupError(
            f"@agent(schedule={quoted(preset.schedule)}) is wrong: {cause}. "
            f"Write a cron line of minute, hour, day of the month, month and weekday, as in {_CRON_EXAMPLE}."
        ) from None


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise SetupError(f"In @agent, {rule}.")
