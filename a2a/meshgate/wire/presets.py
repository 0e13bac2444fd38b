"""An agent and its skills, as its worker offers them and the hub stores them."""

import re
from hashlib import blake2b
from typing import Any, Literal

import msgspec

from meshgate.wire.a2a import Extension

MEMBER_PREFIX = "mesh:"  # begins a preset that stands for a mesh member
DEFAULT_SKILL = "chat"
MEDIA_TYPE_PREFIX = "application/vnd.meshgate."  # of a typed skill's arguments and result


class Shape(msgspec.Struct, rename="camel", omit_defaults=True):
    """A record whose JSON has camelCase keys, and leaves out defaults."""


class Skill(Shape, forbid_unknown_fields=True):
    """A skill as its agent defines it. The card's form is `a2a.Skill`."""

    id: str
    name: str = ""
    description: str = ""
    tags: list[str] = []
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []
    input_schema: dict[str, Any] | None = None  # a JSON Schema, which makes it a typed skill
    output_schema: dict[str, Any] | None = None


class Preset(Shape):
    """An agent, as its worker offers it. The name follows the rule for member names."""

    name: str
    description: str = ""
    version: str = "1.0.0"
    skills: list[Skill] = []
    project: str = ""
    publish: bool = True
    isolated: bool = False
    timeout: float | None = None  # seconds; None is the hub's setting, 0 is no limit
    retries: int = 0
    concurrency: int = 32
    input_modes: list[str] = []  # none: anything
    versions: list[str] = msgspec.field(default_factory=lambda: ["1.0", "0.3"])
    dedupe: bool = True
    durable: bool = False
    schedule: str = ""  # a cron line
    timezone: str = ""  # of the schedule; empty is UTC
    broadcasts: bool = True
    extensions: list[Extension] = []

    @property
    def skill_ids(self) -> list[str]:
        """The first is that of a message which names none."""
        return [skill.id for skill in self.skills] or [DEFAULT_SKILL]

    @property
    def takes_broadcasts(self) -> bool:
        """A broadcast names no skill, and never runs a typed one."""
        return self.broadcasts and not (self.skills and self.skills[0].input_schema is not None)

    def media_type(self, skill_id: str, side: Literal["input", "output"]) -> str:
        """What a typed skill's arguments or result are labelled with (RFC 6838 §4.2: case does not count)."""
        whole = f"{self.name}.{skill_id}"
        plain = re.sub("[^a-z0-9._-]", "-", whole.lower())[:80]
        mark = "" if plain == whole else "-" + blake2b(whole.encode(), digest_size=4).hexdigest()
        return f"{MEDIA_TYPE_PREFIX}{plain}{mark}.{side}+json"


class Profile(Shape):
    """What a member of a project does."""

    name: str
    description: str = ""
    skills: list[Skill] = []
