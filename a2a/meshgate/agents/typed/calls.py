"""Makes a typed function callable as `function(turn)`, and sends each message to the skill that it names."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator, Mapping
from contextlib import aclosing
from types import AsyncGeneratorType, CoroutineType
from typing import TYPE_CHECKING, Any

from meshgate.agents.results import Artifact, DataPart, Reply, Unsendable
from meshgate.agents.typed.arguments import KEPT, Arguments
from meshgate.agents.typed.codecs import Mismatch, to_builtins
from meshgate.agents.typed.signatures import TypedSignature
from meshgate.client.files import File
from meshgate.errors import AuthRequired, InputRequired, Rejected
from meshgate.wire.checks import named_skill
from meshgate.wire.presets import Preset
from meshgate.wire.schemas import summary

if TYPE_CHECKING:
    from meshgate.agents.turn import Turn

TurnFunction = Callable[["Turn"], Any]


def typed(function: Callable[..., Any], signature: TypedSignature, result_type: str) -> TurnFunction:
    """`result_type` labels a result that fits the signature's output schema."""
    return lambda turn: _TypedCall(signature, turn, result_type).run(function)


def by_skill(preset: Preset, answerers: Mapping[str, TurnFunction]) -> TurnFunction:
    """A message that names no skill goes to the first, unless that is one of several typed ones."""
    first, *others = preset.skills
    ambiguous = first.input_schema is not None and any(one.input_schema is not None for one in others)

    def answer(turn: "Turn") -> Any:
        if (
            ambiguous
            and turn.skill == first.id
            and KEPT not in turn.state
            and not named_skill(turn._run.start.message, preset)
        ):
            how = 'Name one, as "skill" in the message\'s metadata or with --skill'
            raise Rejected(
                "\n".join([f"{preset.name} has several skills. {how}:", *map(summary, preset.skills)])
            )
        if turn.skill not in answerers:  # the task was accepted before the agent was changed
            raise Rejected(f"{preset.name} no longer has the skill {turn.skill}.")
        return answerers[turn.skill](turn)

    return answer


class _TypedCall:
    """One call, whether the function is plain, a generator or async.

    Its `with` block keeps the arguments when the function asks a question, since the answer is a new message.
    """

    def __init__(self, signature: TypedSignature, turn: "Turn", result_type: str) -> None:
        self._signature, self._turn, self._result_type = signature, turn, result_type
        self._arguments = Arguments(signature, turn)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, InputRequired | AuthRequired) and self._signature.input_schema is not None:
            self._arguments.keep()

    def run(self, function: Callable[..., Any]) -> Any:
        values = self._arguments.values
        positional = [values.pop(name, default) for name, default in self._signature.positional]
        with self:
            return self._outcome(function(*positional, **values))

    def _outcome(self, value: Any) -> Any:
        if type(value) is str and not self._signature.result:
            return value
        if isinstance(value, CoroutineType):
            return self._awaited(value)
        if isinstance(value, AsyncGeneratorType):
            return self._streamed_async(value)
        if isinstance(value, Iterator):
            return self._streamed(value)
        if value is None and self._signature.returns_nothing and not self._turn.metadata.get("broadcast"):
            return "Done."  # a turn that gives nothing at all counts as failed
        if not self._signature.result or isinstance(value, Artifact | Reply | File):
            return _sendable(value)
        try:
            return DataPart(self._signature.result.dump(value), self._result_type)
        except Mismatch as error:
            what = f"a result that does not fit its return type (result{error.path}: {error})"
            raise Unsendable(what, "Mend the function or its annotation.") from None

    async def _awaited(self, pending: Coroutine[Any, Any, Any]) -> Any:
        with self:
            return self._outcome(await pending)

    def _streamed(self, values: Iterator[Any]) -> Generator[Any, None, Any]:
        try:
            with self:
                while True:
                    yield _sendable(next(values))
        except StopIteration as stop:
            return _sendable(stop.value)
        finally:
            if isinstance(values, Generator):
                values.close()

    async def _streamed_async(self, values: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        with self:
            async with aclosing(values):
                async for value in values:
                    yield _sendable(value)


def _sendable(value: Any) -> Any:
    """Text and files go as they are, and anything else as a data part."""
    if value is None or isinstance(value, str | File):
        return value
    if isinstance(value, Artifact):
        return Artifact(value.name, *map(_sendable, value.parts))
    if isinstance(value, Reply):
        return Reply(*map(_sendable, value.parts))
    if isinstance(value, list) and value and all(isinstance(one, File) for one in value):
        return Artifact("result", *value)
    try:
        return DataPart(to_builtins(value))
    except Mismatch as error:
        raise Unsendable(f"data that is not JSON ({error})") from None
