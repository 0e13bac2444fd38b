"""Finds the agents in a file, or in `package.module[:name]`."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import meshgate
from meshgate.agents.definition import DEFINED, Function, LoadedAgent, by_name, definition_of
from meshgate.errors import SetupError
from meshgate.wire.text import did_you_mean, quoted

_LIBRARIES = (sysconfig.get_path("stdlib"), *meshgate.__path__, "<")


class ImportFailed(SetupError):
    def __init__(self, message: str, files: list[str]) -> None:
        super().__init__(message)
        self.files = files  # where the cure may be made


def load(sources: Sequence[str], folders: Sequence[Path] = ()) -> dict[str, LoadedAgent]:
    """A relative source is looked for in the working directory, then in `folders`."""
    return by_name([function for source in sources for function in _find(source, [Path.cwd(), *folders])])


def local_files() -> list[str]:
    """The files of the modules that are loaded, and that belong to no library."""
    specs = [module.__spec__ for module in list(sys.modules.values()) if type(module) is ModuleType]
    return _local(spec.origin for spec in specs if spec and spec.has_location)


def _local(files: Iterable[str | None]) -> list[str]:
    return [file for file in files if file and not file.startswith(_LIBRARIES) and "-packages/" not in file]


def _find(source: str, folders: list[Path]) -> list[Function]:
    where, _, name = source.rpartition(":")
    if not where or "/" in name or name.endswith(".py"):
        where, name = source, ""
    module = _import(where, folders)
    values = [*vars(module).values(), *vars(module).get(DEFINED, ())]
    found = [value for value in values if definition_of(value)]
    if not found:
        raise SetupError(f"{where} has no agent. Put @agent, from meshgate, above a function.")
    if not name:
        return found
    if definition_of(vars(module).get(name)):
        return [vars(module)[name]]
    agents = by_name(found)
    if name not in agents:
        hint = did_you_mean(name, agents) or f" It has: {', '.join(agents)}."
        raise SetupError(f"{where} has no agent {quoted(name)}.{hint}")
    return [one for one in found if (made := definition_of(one)) and made.preset.name == name]


def _import(where: str, folders: list[Path]) -> ModuleType:
    path = next((path for folder in folders if (path := folder / Path(where).expanduser()).is_file()), None)
    if not path and (where.endswith(".py") or not all(map(str.isidentifier, where.split(".")))):
        raise _missing(where, folders)
    _search_too([path.resolve().parent, folders[0]] if path else folders)
    try:
        return _import_file(path.resolve()) if path else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        if not path and isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise _missing(where, folders) from None
        raise _explained(where, error) from None


def _search_too(folders: list[Path]) -> None:
    """After the standard library, so that an agent may live in `email.py` or `calendar.py`."""
    place = next(
        (place for place, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path)
    )
    sys.path[place:place] = [entry for entry in dict.fromkeys(map(str, folders)) if entry not in sys.path]


def _import_file(path: Path) -> ModuleType:
    """Under its own name where that is free, so that a file which imports it gets the same agents."""
    name = path.stem
    if not name.isidentifier() or _origin(name) != str(path):
        name = "meshgate_agents" + "".join(letter if letter.isalnum() else "_" for letter in str(path))
    if name not in sys.modules:
        loader = SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # Not from cached bytecode, which misses an edit made within the second.
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return sys.modules[name]


def _origin(name: str) -> str | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    spec = importlib.util.find_spec(name)
    return spec.origin if spec else None


def _missing(where: str, folders: list[Path]) -> SetupError:
    return SetupError(
        f"There is no file or module {quoted(where, 200)} in {' or '.join(map(str, folders))}. "
        "Give the path of a Python file, or package.module[:name]."
    )


def _explained(where: str, error: BaseException) -> ImportFailed:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    cause, cure = f"{type(error).__name__}: {error}", "Fix that line."
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
        cause = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SetupError):
        cause, cure = str(error), ""
    elif isinstance(error, ModuleNotFoundError):
        cure = f"Install it for {sys.executable}."
    elif isinstance(error, SystemExit):
        cure = 'Put what should run only as a script under `if __name__ == "__main__":`.'
    own = [(file, line) for file, line in places if _local([file])]
    place = "{}, line {}: ".format(*own[-1]) if own else ""
    message = f"Cannot load {where}. {place}{cause[:1000].rstrip('.')}. {cure}".rstrip()
    return ImportFailed(message, [file for file, _ in own])
