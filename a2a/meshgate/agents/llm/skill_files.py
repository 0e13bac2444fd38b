"""Finds and reads `SKILL.md` files: YAML front matter, then instructions, as the Agent Skills format has it.

People write the front matter loosely, so whatever has one plain meaning is taken. A file that cannot be read
is left out, with a warning.
"""

import logging
import os
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from meshgate.errors import SetupError
from meshgate.wire.content import well_formed
from meshgate.wire.presets import Skill
from meshgate.wire.text import printable, quoted

MAX_FOLDERS = 20_000

_NOT_SEARCHED = {".git", ".venv", "__MACOSX", "__pycache__", "node_modules", "site-packages"}
_FRONT_MATTER = re.compile(r"\s*---+[ \t]*\n(.*?)^(?:---+|\.\.\.)[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:""", re.MULTILINE)

log = logging.getLogger("meshgate.worker")


class SkillFile(NamedTuple):
    """A `SKILL.md` that has been read."""

    skill: Skill
    instructions: str
    folder: Path


def read_skills(root: Path) -> list[SkillFile]:
    """The skills at any depth below `root`, by name. Of several with one name, the nearest is kept."""
    paths = _find(root)
    if not paths:
        raise SetupError(f"{root.absolute()} has no skills. Put each in <name>/SKILL.md there.")
    found: dict[str, SkillFile] = {}
    for path in paths:
        try:
            file = _read(path)
        except UnicodeDecodeError:
            _leave_out(path, "it is not in UTF-8. Save it as UTF-8")
        except (OSError, ValueError) as error:
            _leave_out(path, str(error))
        else:
            first = found.setdefault(file.skill.id, file)
            if first.instructions != file.instructions:
                _leave_out(path, f"{first.folder} has a skill named {quoted(file.skill.id)} too. Rename one")
    return [found[name] for name in sorted(found)]


def _leave_out(path: Path, why: str) -> None:
    log.warning("%s", printable(f"The skill in {path} is left out: {why}."))


def _find(root: Path) -> list[Path]:
    """Links are followed, since installers link skills into place. Hidden folders come last."""
    paths: list[Path] = []
    seen: set[str] = set()
    for folder, children, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            children.clear()
            continue
        seen.add(real)
        if len(seen) > MAX_FOLDERS:
            raise SetupError(f"{root.absolute()} has over {MAX_FOLDERS:,} folders. Give that of the skills.")
        children[:] = sorted(set(children) - _NOT_SEARCHED)
        paths += [Path(folder, name) for name in names if name.lower() == "skill.md"]
    return sorted(paths, key=lambda path: ("/." in f"/{path.relative_to(root)}", len(path.parts), path))


def _read(path: Path) -> SkillFile:
    if not path.is_file():
        raise ValueError("it is a broken link, or not a regular file")
    text = path.read_text("utf-8-sig")
    found = _FRONT_MATTER.match(text)
    fields, instructions = (_fields(found[1]), found[2].strip()) if found else ({}, text.strip())
    folder = path.parent.resolve()
    name = _text(fields.get("name", "")) or _clean(folder.name)
    description = _text(fields.get("description", "")) or _clean(_first_line(instructions))
    if not description:
        raise ValueError("it has neither a description nor instructions")
    tags, examples = _texts(fields.get("tags", ""), ","), _texts(fields.get("examples", ""), "\n")
    return SkillFile(Skill(name, name, description, tags, examples), instructions, folder)


def _fields(front_matter: str) -> dict[str, str]:
    """The source of each top-level value. Each is parsed alone, so a fault in one spoils no other."""
    _, *pieces = _KEY.split(textwrap.dedent(front_matter))
    return {key.lower(): source for key, source in zip(pieces[::2], pieces[1::2], strict=True)}


def _parsed(source: str) -> object:
    """Every scalar stays text, so `name: 2048` is a name. None where it is not YAML."""
    import yaml

    try:
        return yaml.load(f"key: {source}", yaml.BaseLoader)["key"]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return None


def _text(source: str) -> str:
    """Prose with a colon, a bracket or a stray quote is not a YAML string, and is taken as it stands."""
    value = _parsed(source)
    if not isinstance(value, str):
        value = " ".join(source.split()).lstrip("|>- ")
        if value[:1] in ("'", '"') and value.endswith(value[0]):
            value = value[1:-1]
    return _clean(value)


def _texts(source: str, separator: str) -> list[str]:
    value = _parsed(source)
    items = value if isinstance(value, list) else _text(source).strip("[]").split(separator)
    return [_clean(item) for item in items if isinstance(item, str) and item.strip()]


def _clean(text: str) -> str:
    """PyYAML leaves an emoji that is written as two `\\u` escapes in halves."""
    return printable(well_formed(text)).strip()


def _first_line(instructions: str) -> str:
    return next((words[:200] for line in instructions.splitlines() if (words := line.strip("#- \t"))), "")
