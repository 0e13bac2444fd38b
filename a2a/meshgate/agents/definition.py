"""`@agent`: marks a function as an agent, and leaves it a plain function."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack, cast, overload

from meshgate.agents.options import preset_from
from meshgate.agents.typed.calls import by_skill, typed
from meshgate.agents.typed.signatures import TypedSignature, read_signature
from meshgate.errors import SetupError
from meshgate.wire.presets import DEFAULT_SKILL, Preset, Skill
from meshgate.wire.text import quoted

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

DEFINED = "__meshgate_agents__"  # in a module: what its top level defined, even if no name holds it
_MARK = "__meshgate_agent__"


class CommonOptions(TypedDict, total=False):
    """The options that `@agent`, `Agent` and `chat_agent` all take."""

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
    """The options of `@agent`."""

    skills: Sequence[str | Mapping[str, Any] | Skill]


class LoadedAgent(NamedTuple):
    """An agent as a worker runs it: `function(turn)` answers, whatever its author's signature."""

    function: Function
    preset: Preset


class Definition(NamedTuple):
    """What `@agent` or `Agent` has made."""

    preset: Preset
    place: str  # file and line
    answer: Function | None  # takes the turn; None for an `Agent` that has no skill yet

    def loaded(self) -> LoadedAgent:
        if not self.answer:
            name = quoted(self.preset.name)
            raise SetupError(
                f"The agent {name}, at {self.place}, has no skill. Put @<the agent>.skill above a function."
            )
        return LoadedAgent(self.answer, self.preset)


class HasDefinition:
    """An agent that is an object, and not a marked function."""

    definition: Definition


@overload
def agent(function: F, /, **options: Unpack[Options]) -> F: ...
@overload
def agent(**options: Unpack[Options]) -> Callable[[F], F]: ...
def agent(function: F | None = None, /, **options: Unpack[Options]) -> F | Callable[[F], F]:
    """Makes an agent of a function that takes a `Turn`, or typed arguments. Use it bare, or with options.

    The name defaults to the function's, and the description to its docstring.
    """
    if function is None:
        return lambda function: _define(function, options)
    return _define(function, options)


def definition_of(value: object) -> Definition | None:
    if issubclass(type(value), HasDefinition):  # isinstance would wake any lazy proxy in a user's module
        return cast(HasDefinition, value).definition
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
        agents.setdefault(name, definition.loaded())
    return agents


def name_from(text: str) -> str:
    """A valid name for an agent that is made from a program or a model."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text.rpartition("/")[2]).lstrip("._-")[:32]


def typed_skill(function: Function, signature: TypedSignature, preset: Preset, skill: Skill) -> Function:
    """Gives the skill its schemas, and returns what answers it."""
    skill.input_schema, skill.output_schema = signature.input_schema, signature.output_schema
    return typed(function, signature, preset.media_type(skill.id, "output"))


def registered(made: object) -> str:
    """Notes an agent in the module whose top level is making it. Returns the file and line."""
    caller = calling_frame()
    if caller.f_code.co_name == "<module>":
        caller.f_globals.setdefault(DEFINED, []).append(made)
    return f"{caller.f_code.co_filename}:{caller.f_lineno}"


def calling_frame() -> FrameType:
    """That of the user's code."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("meshgate.agents."):
        frame = frame.f_back
    return frame


def _define(function: F, options: Options) -> F:
    if not callable(function):
        raise SetupError(
            f'@agent takes its options by keyword, as in @agent(name="..."), not {function!r:.80}.'
        )
    signature = read_signature(function, calling_frame().f_locals)
    own_name = getattr(function, "__name__", "")
    preset = preset_from({"name": own_name, "description": inspect.getdoc(function) or ""} | dict(options))
    answer: Function = function
    if signature:
        if not preset.skills and signature.input_schema is not None:
            preset.skills = [Skill(own_name if own_name.isidentifier() else preset.name)]
        elif not preset.skills and signature.output_schema is not None:
            preset.skills = [Skill(DEFAULT_SKILL)]
        answerers = {one.id: typed_skill(function, signature, preset, one) for one in preset.skills}
        answer = by_skill(preset, answerers) if answerers else typed(function, signature, "")
    if not inspect.isfunction(function) or definition_of(function):
        function = _wrapped(function)
    setattr(function, _MARK, Definition(preset, registered(function), answer))
    return function


def _wrapped(function: F) -> F:
    """A function to carry the mark, for a callable that cannot, or that already has one."""
    return cast(F, functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs)))
