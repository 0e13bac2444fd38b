"""A chat agent's skills: what the card lists, what the model is told, and the tool that reads them."""

import os
from pathlib import Path
from typing import Any

import msgspec

from meshgate.agents.llm.skill_files import read_skills
from meshgate.client.mesh.tools import schema
from meshgate.client.tools import Tool, checked
from meshgate.errors import NotFound
from meshgate.wire.text import quoted

MAX_INLINE_CHARACTERS = 12_000  # beyond this, the model gets a list and reads what it needs
MAX_FILE_BYTES = 200_000

_PARAMETERS = schema(
    "skill",
    skill={"type": "string", "description": "The skill's name."},
    file={
        "type": "string",
        "description": "A file that its instructions mention. Default: the instructions.",
    },
)


class _Reading(msgspec.Struct):
    skill: str
    file: str = ""


class Skills:
    """The skills in one folder."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        entries = read_skills(Path(folder).expanduser()) if folder else []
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
        if wanted.file.lower() in ("", "skill.md"):
            return self._entries[wanted.skill].instructions
        folder = self._entries[wanted.skill].folder
        path = Path(os.path.realpath(folder / wanted.file.replace("\0", "")))
        hidden = not path.is_relative_to(folder) or "/." in f"/{path.relative_to(folder)}"
        if hidden or not os.path.isfile(path):
            raise NotFound(f"The skill {wanted.skill} has no file {quoted(wanted.file)}.")
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES).decode("utf-8-sig", errors="replace")
