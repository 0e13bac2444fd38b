"""A folder of `SKILL.md` files, as the Agent Skills format has them: YAML front matter, then instructions."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from meshgate.client.mesh.tools import schema
from meshgate.client.tools import Tool, checked
from meshgate.errors import NotFound, SetupError
from meshgate.wire.presets import Skill
from meshgate.wire.text import quoted

MAX_INLINE_CHARACTERS = 12_000  # beyond this, the model gets a list and reads what it needs
MAX_FILE_BYTES = 200_000

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_PARAMETERS = schema(
    "skill",
    skill={"type": "string", "description": "The skill's name."},
    file={
        "type": "string",
        "description": "A file that its instructions mention. Default: the instructions.",
    },
)


class _FrontMatter(msgspec.Struct):
    description: str
    name: str = ""
    tags: list[str] = []
    examples: list[str] = []


class _Reading(msgspec.Struct):
    skill: str
    file: str = "SKILL.md"


class _Entry(msgspec.Struct):
    skill: Skill
    instructions: str
    folder: Path


class Skills:
    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        files = sorted([*Path(folder).glob("SKILL.md"), *Path(folder).glob("*/SKILL.md")]) if folder else []
        if folder and not files:
            raise SetupError(f"{Path(folder).absolute()} has no skills. Put each in <name>/SKILL.md there.")
        entries = [_read(file) for file in files]
        self.listed = [entry.skill for entry in entries]
        self._entries = {entry.skill.id: entry for entry in entries}
        self._inline = sum(len(entry.instructions) for entry in entries) <= MAX_INLINE_CHARACTERS
        self._has_files = any(len(os.listdir(entry.folder)) > 1 for entry in entries)

    def prompt(self, picked: str | None) -> list[str]:
        """The instructions of the skill that the caller picked; else of all, or a list of them."""
        entries = [self._entries[picked]] if picked in self._entries else self._entries.values()
        whole = self._inline or picked in self._entries
        return [
            f"## Skill: {entry.skill.id}\n{entry.skill.description}\n\n"
            + (entry.instructions if whole else "Read it with read_skill before you use it.")
            for entry in entries
        ]

    def tools(self) -> dict[str, Tool]:
        if self._inline and not self._has_files:
            return {}
        about = "Reads the instructions of one of your skills, or a file that comes with it."
        return {"read_skill": Tool("read_skill", about, _PARAMETERS, self._read_file)}

    def _read_file(self, arguments: dict[str, Any]) -> str:
        wanted = checked(arguments, _Reading)
        if wanted.skill not in self._entries:
            raise NotFound(
                f"There is no skill {quoted(wanted.skill)}. There are: {', '.join(self._entries)}."
            )
        folder = self._entries[wanted.skill].folder
        path = Path(os.path.realpath(folder / wanted.file.replace("\0", "")))
        hidden = not path.is_relative_to(folder) or "/." in f"/{path.relative_to(folder)}"
        if hidden or not os.path.isfile(path):
            raise NotFound(f"The skill {wanted.skill} has no file {quoted(wanted.file)}.")
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES).decode(errors="replace")


def _read(file: Path) -> _Entry:
    import yaml

    cure = "It begins with `---`, lines of YAML for name and description, and `---` again."
    try:
        found = _FRONT_MATTER.match(file.read_text("utf-8-sig"))
        if not found:
            raise SetupError(f"{file} has no front matter. {cure}")
        front = msgspec.convert(yaml.safe_load(found[1]), _FrontMatter)
    except (OSError, UnicodeDecodeError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise SetupError(f"Cannot read {file}: {' '.join(str(error).split())}. {cure}") from None
    folder = file.parent.resolve()
    name = front.name or folder.name
    return _Entry(
        Skill(name, name, front.description.strip(), front.tags, front.examples), found[2].strip(), folder
    )
