"""`turn.step`: runs a function once, stores what came of it, and gives a replay the same."""

import functools
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_type_hints

from meshgate import tracing
from meshgate.agents.durable.arguments import copied, own_copy
from meshgate.agents.durable.replay import Replay, RunningStep, running_step
from meshgate.agents.durable.waits import Operation
from meshgate.agents.results import Unsendable, to_json
from meshgate.agents.runtime.run import FRAME_MARGIN_BYTES, Misuse, read_back
from meshgate.agents.typed.codecs import Codec, Mismatch, codec_for, to_builtins
from meshgate.errors import Failed, TurnEnded
from meshgate.wire.worker import MAX_STEP_BYTES

_FIRST_PAUSE = 0.25  # before a retry; it doubles, up to the longest wait that holds a thread
_WAITS = ("step", "sleep", "question", "ask", "start", "result")  # of a turn or a child
_STORABLE = "Return JSON values, a dataclass or a model; for a file or a large value, where it is kept."


class UnstorableResult(Failed):
    """A step gave what JSON cannot hold. The step has run, so this is stored as its error."""


def step(
    replay: Replay,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    retries: int,
    key: str | None,
    module: str,
) -> Any:
    """`module` is that of the calling code."""
    replay.allow("step")
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise Misuse(
            f"turn.step takes a function and then its arguments, not a {type(function).__name__}. "
            "Write turn.step(pay, order), not turn.step(pay(order))."
        )
    if type(retries) is not int or retries < 0:
        raise Misuse(f"turn.step takes a whole number of retries, 0 or more, not {retries!r:.80}.")
    while isinstance(function, functools.partial):
        args, kwargs = function.args + args, function.keywords | kwargs
        function = function.func
    name = _name(function, module)
    if hasattr(getattr(function, "__self__", None), "_journal_identity") and function.__name__ in _WAITS:
        raise Misuse(f"{function.__name__} cannot be a step, and a replay finds it anyway. Call it directly.")
    if key is None and name.endswith("<lambda>"):
        raise Misuse(
            'A lambda has no name for a replay to know it by. Write turn.step(lambda: ..., key="pay").'
        )
    place = replay.key("step", (name, args, kwargs), key)
    call = _Call(replay, place, key or name, function, retries)
    if place in replay.stored:
        return replay.perform("step", place, lambda _: call.load(replay.outcome(place)["result"]), quick=True)
    copy = copied if key is None else own_copy
    return replay.perform("step", place, functools.partial(call.run, _each(copy, (args, kwargs))))


class _Call:
    def __init__(
        self, replay: Replay, key: str, name: str, function: Callable[..., Any], retries: int
    ) -> None:
        self._replay, self._key, self._name = replay, key, name
        self._function, self._retries = function, retries
        self._codec = _codec(function, name)

    def run(self, arguments: Any, operation: Operation) -> Any:
        replay, began = self._replay, time.monotonic()
        if (run := replay.run).host.draining and run.now() - run.start.now > run.host.hold_seconds * 1e6:
            operation.step_aside()
        replay.went_on()
        try:
            data, result = self._dump(self._with_retries(arguments, operation))
        except Misuse:
            raise
        except Exception as error:
            operation.check()
            raise replay.fail(self._key, self._name, error, _since(began))  # noqa: B904 (it sets the cause)
        replay.store(self._key, self._name, {"result": data}, took=_since(began))
        return self.load(result)

    def load(self, result: Any) -> Any:
        try:
            return self._codec.load(result) if self._codec else result
        except Mismatch as error:
            raise Misuse(
                f"The result of the step {self._name} does not fit its annotation: {error} at "
                f"result{error.path}. Return what it declares, or change what it declares."
            ) from None

    def _with_retries(self, arguments: Any, operation: Operation) -> Any:
        pause, longest = _FIRST_PAUSE, self._replay.run.host.hold_seconds
        for attempt in range(self._retries):
            try:
                return self._attempt(_each(own_copy, arguments), attempt, operation)
            except TurnEnded:
                raise
            except Exception:
                operation.pause(pause := min(pause, longest))
                pause *= 2
        return self._attempt(arguments, self._retries, operation)

    def _attempt(self, arguments: Any, attempt: int, operation: Operation) -> Any:
        replay, (args, kwargs) = self._replay, arguments
        outside = running_step.set(RunningStep(replay.run, self._name, replay.id_of(self._key), attempt))
        try:
            with tracing.span(f"step {self._name}"):
                value = self._function(*args, **kwargs)
                if inspect.isawaitable(value):
                    from meshgate.agents.durable.awaiting import await_in_step

                    return await_in_step(value, replay.run, operation)
                return value
        finally:
            running_step.reset(outside)

    def _dump(self, value: object) -> tuple[Any, Any]:
        """Gives it as JSON, and as what that decodes to."""
        limit = min(MAX_STEP_BYTES, self._replay.run.host.max_output_bytes + FRAME_MARGIN_BYTES) - 1024
        try:
            data = to_json(to_builtins(value))
            if len(data) <= limit:
                return data, read_back(data)
        except (Mismatch, Unsendable) as error:
            raise self._unstorable(error.what if isinstance(error, Unsendable) else str(error)) from None
        raise self._unstorable(f"it has {len(data):,} bytes of JSON, and the limit is {limit:,}")

    def _unstorable(self, why: str) -> Exception:
        return UnstorableResult(f"The result of the step {self._name} cannot be stored: {why}. {_STORABLE}")


def _each(copy: Callable[[Any], Any], arguments: Any) -> Any:
    args, kwargs = arguments
    return [copy(one) for one in args], {name: copy(one) for name, one in kwargs.items()}


def _since(began: float) -> int:
    return int((time.monotonic() - began) * 1e6)


def _name(function: Any, module: str) -> str:
    """As the calling code would write it, so that renaming the agent's own file changes nothing."""
    named = function if hasattr(function, "__qualname__") else type(function)
    name: str = named.__qualname__.rpartition("<locals>.")[2]
    home = getattr(named, "__module__", None)
    return name if home in (None, module) else f"{home}.{name}"


def _codec(function: Any, name: str) -> Codec | None:
    """For the function's return annotation, if it has one."""
    if isinstance(function, type):
        return None
    source = function if hasattr(function, "__qualname__") else type(function).__call__
    kind = getattr(source, "__annotations__", {}).get("return", Any)
    if kind in (Any, object, "Any", "object"):
        return None
    try:
        if not isinstance(kind, type):
            holder, names = SimpleNamespace(__annotations__={"return": kind}), _names(source)
            kind = get_type_hints(holder, names, include_extras=True)["return"]
        with suppress(TypeError):  # `Annotated` may hold what cannot be hashed
            return _cached_codec(kind)
        return codec_for(kind)
    except Exception as error:
        raise Misuse(
            f"The step {name} declares a result that cannot be stored ({error}). {_STORABLE}"
        ) from None


def _names(function: Any) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


_cached_codec = functools.lru_cache(maxsize=256)(codec_for)
