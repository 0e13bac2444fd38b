"""`Agent`: one agent with several skills, each a function."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from meshgate.agents.definition import (
    CommonOptions,
    Definition,
    F,
    HasDefinition,
    calling_frame,
    registered,
    typed_skill,
)
from meshgate.agents.options import preset_from
from meshgate.agents.typed.calls import TurnFunction, by_skill
from meshgate.agents.typed.signatures import read_signature
from meshgate.errors import SetupError
from meshgate.wire.text import did_you_mean, quoted

if TYPE_CHECKING:
    from meshgate.agents.turn import Turn


class SkillOptions(TypedDict, total=False):
    id: str
    name: str
    description: str
    tags: Sequence[str]
    examples: Sequence[str]
    input_modes: Sequence[str]
    output_modes: Sequence[str]


class Agent(HasDefinition):
    """An agent whose skills are the functions marked with its `skill`. It takes the options of `@agent`."""

    def __init__(self, name: str, **options: Unpack[CommonOptions]) -> None:  # type: ignore[misc]
        if "skills" in options:
            raise SetupError("An Agent's skills are functions. Put @<the agent>.skill above each.")
        self.name = name
        self._options = {"name": name, **options}
        self._answerers: dict[str, TurnFunction] = {}
        self.definition = Definition(preset_from(self._options), registered(self), None)

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def __call__(self, turn: "Turn") -> Any:
        """Answers a turn with the skill that it names."""
        return self.definition.loaded().function(turn)

    @overload
    def skill(self, function: F, /, **options: Unpack[SkillOptions]) -> F: ...
    @overload
    def skill(self, /, **options: Unpack[SkillOptions]) -> Callable[[F], F]: ...
    def skill(self, function: F | None = None, /, **options: Unpack[SkillOptions]) -> F | Callable[[F], F]:
        """Adds a function as a skill, and leaves it as it is. Use it bare, or with options.

        The id defaults to the function's name, and the description to its docstring.
        """
        if function is None:
            return lambda function: self.skill(function, **options)
        if not callable(function):
            raise SetupError(f'@skill takes its options by keyword, as in id="...", not {function!r:.80}.')
        for key in options.keys() - SkillOptions.__annotations__:
            hint = did_you_mean(key, SkillOptions.__annotations__)
            raise SetupError(f"@skill has no option {quoted(key)}.{hint}")
        about = {"id": getattr(function, "__name__", ""), "description": inspect.getdoc(function) or ""}
        about |= options
        if about["id"] in self._answerers:
            raise SetupError(
                f'{self.name} has two skills named {quoted(about["id"])}. Rename one, or give it id="...".'
            )
        signature = read_signature(function, calling_frame().f_locals)
        preset = preset_from(self._options | {"skills": [*self.definition.preset.skills, about]})
        skill = preset.skills[-1]
        self._answerers[skill.id] = typed_skill(function, signature, preset, skill) if signature else function
        self.definition = self.definition._replace(preset=preset, answer=by_skill(preset, self._answerers))
        return function
