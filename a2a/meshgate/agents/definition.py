"""`@agent`: marks a function as an agent, and leaves it a plain function."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack, cast, overload

from meshgate.agents.options import preset_from
from meshgate.errors import SetupError
from meshgate.wire.presets import Preset, Skill
from meshgate.wire.text import quoted

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

DEFINED = "__meshgate_agents__"  # in a module: what its top level defined, even if no name holds it
_MARK = "__meshgate_agent__"


class CommonOptions(TypedDict, total=False):
    name: str
    description: str
    version: str
    project: str
    publish: bool
    isolated: bool
    timeout: float | None
    retries: int
    concurrency: int
    input_modes: Sequence[str]
    versions: Sequence[str]
    dedupe: bool
    durable: bool
    schedule: str
    timezone: str
    broadcasts: bool
    extensions: Sequence[str | Mapping[str, Any]]


class Options(CommonOptions, total=False):
    skills: Sequence[str | Mapping[str, Any] | Skill]


class Definition(NamedTuple):
    preset: Preset
    place: str  # file and line


class LoadedAgent(NamedTuple):
    """An agent as a worker runs it: `function(turn)` answers, whatever its author's signature."""

    function: Function
    preset: Preset


Agent = LoadedAgent


@overload
def agent(function: F, /, **options: Unpack[Options]) -> F: ...
@overload
def agent(**options: Unpack[Options]) -> Callable[[F], F]: ...
def agent(function: F | None = None, /, **options: Unpack[Options]) -> F | Callable[[F], F]:
    """Makes an agent of a function that takes a `Turn`. Use it bare, or with options.

    The name defaults to the function's, and the description to its docstring.
    """
    if function is None:
        return lambda function: _define(function, options)
    return _define(function, options)


def definition_of(value: object) -> Definition | None:
    return vars(value).get(_MARK) if type(value) is type(agent) else None


def by_name(functions: Iterable[Function]) -> dict[str, LoadedAgent]:
    """Each agent once. Two that share a name are refused."""
    agents: dict[str, LoadedAgent] = {}
    definitions: dict[str, Definition] = {}
    for function in functions:
        definition = definition_of(function)
        if not definition:
            raise SetupError(f"{function!r:.80} is not an agent. Put @agent above the function.")
        name = definition.preset.name
        first = definitions.setdefault(name, definition)
        if first is not definition:
            raise SetupError(
                f"Two agents are named {quoted(name)}: at {first.place} and at {definition.place}. "
                'Rename one, or give it @agent(name="...").'
            )
        agents.setdefault(name, LoadedAgent(function, definition.preset))
    return agents


def name_from(text: str) -> str:
    """A valid name for an agent that is made from a program or a model."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text.rpartition("/")[2]).lstrip("._-")[:32]


def _define(function: F, options: Options) -> F:
    _check_function(function)
    defaults = {"name": getattr(function, "__name__", ""), "description": inspect.getdoc(function) or ""}
    preset = preset_from(defaults | dict(options))
    if not inspect.isfunction(function) or definition_of(function):
        function = _wrapped(function)
    caller = _caller()
    setattr(function, _MARK, Definition(preset, f"{caller.f_code.co_filename}:{caller.f_lineno}"))
    if caller.f_code.co_name == "<module>":
        caller.f_globals.setdefault(DEFINED, []).append(function)
    return function


def _wrapped(function: F) -> F:
    """A function to carry the mark, for a callable that cannot, or that already has one."""
    return cast(F, functools.wraps(function)(lambda turn: function(turn)))


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("meshgate.agents."):
        frame = frame.f_back
    return frame


def _check_function(function: object) -> None:
    if not callable(function):
        raise SetupError(
            f'@agent takes its options by keyword, as in @agent(name="..."), not {function!r:.80}.'
        )
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except (TypeError, ValueError):
        name = getattr(function, "__name__", "answer")
        raise SetupError(f"An agent takes one argument, the turn. Write: def {name}(turn): ...") from None
