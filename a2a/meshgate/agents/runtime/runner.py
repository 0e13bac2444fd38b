"""Calls an agent's function, and turns whatever comes of it into output."""

import logging
import threading
import traceback
from collections.abc import Coroutine, Generator, Iterator
from types import AsyncGeneratorType
from typing import Any, cast

from meshgate import tracing
from meshgate.agents.definition import Function
from meshgate.agents.files import result_parts
from meshgate.agents.results import Artifact, Reply, Unsendable, to_text
from meshgate.agents.runtime.logs import current_run
from meshgate.agents.runtime.run import Misuse, Run
from meshgate.agents.turn import Turn
from meshgate.errors import Canceled, TurnEnded
from meshgate.wire import states
from meshgate.wire.a2a import Part, State
from meshgate.wire.calls import GetInput
from meshgate.wire.text import printable
from meshgate.wire.worker import Chunk, End

RESULT = "result"
_MAX_DETAIL = 16_000
_MAX_NAME = 255

log = logging.getLogger("meshgate.worker")


class Answer:
    """What the function has given so far."""

    __slots__ = ("_open", "_reply", "_silent", "run")

    def __init__(self, run: Run) -> None:
        self.run = run
        self._open: dict[str, None] = {}  # the artifacts that have begun and not ended
        self._reply: list[Part] = []
        self._silent = True

    def add(self, value: object, *, last: bool = False) -> None:
        """`last` is for the value that is returned. It does not wait for room."""
        if isinstance(value, str):
            if value or last:
                self._chunk(RESULT, [Part(to_text(value))], last)
        elif isinstance(value, Artifact):
            self._chunk(_name(value), self._parts(value), last)
        elif isinstance(value, Reply):
            self._reply = self.run.counted(self._parts(value))
        elif value is not None:
            self._chunk(RESULT, result_parts((value,), self.run), last)

    def complete(self) -> End:
        self.close()
        replied = bool(self._reply)
        return End(*self.run.ids, 0, states.COMPLETED, self._reply, replied, self._silent and not replied)

    def close(self) -> None:
        for name in self._open:
            self.run.send_chunk(Chunk(*self.run.ids, 0, name, [Part("")], True, True), final=True)
        self._open.clear()
        if self.run.marks:
            self.run.marks.finish()

    def _chunk(self, name: str, parts: list[Part], last: bool) -> None:
        run, append = self.run, name in self._open
        run.send_chunk(Chunk(*run.ids, 0, name, run.counted(parts), append, last), final=last)
        self._silent = False
        if last:
            self._open.pop(name, None)
        else:
            self._open[name] = None

    def _parts(self, value: Artifact | Reply) -> list[Part]:
        if not value.parts:
            raise Unsendable(f"an empty {type(value).__name__}", "Give it a str, a dict, a list or a File.")
        return result_parts(value.parts, self.run)


def perform(function: Function, run: Run) -> None:
    """Runs a turn to its end, in this thread. It never raises."""
    turn, answer = Turn(run), Answer(run)
    run.thread = threading.get_ident()
    try:
        try:
            if not run.stopped:
                _call(function, turn, answer)
            end = answer.complete()
        except TurnEnded as ending:
            end = _ended(ending, turn, answer)
    except (Unsendable, Misuse) as error:
        log.error("%s failed in task %s: %s", run.start.preset, run.start.task, printable(str(error)))
        end = _failed(run, str(error))
    except BaseException as error:
        end = _crashed(run, error)
    if not run.suspended:
        run.finish(end, final=not run.cleanups)
    run.host.sessions.touch(run.start.session)
    for cleanup in run.cleanups:
        cleanup()


def _call(function: Function, turn: Turn, answer: Answer) -> None:
    run = answer.run
    if run.start.fetch:  # a large broadcast, which the hub stores once for all who get it
        run.start.message.parts = run.call(GetInput(*run.ids), list[Part])
    if run.preset.durable:
        from meshgate.agents.durable.marks import Marks
        from meshgate.agents.durable.replay import Replay

        run.marks, run.replay = Marks(run), Replay(run)
    outside = current_run.set(run)
    try:
        with tracing.run(run.start):
            _take(function(turn), answer)
    except BaseException:
        if not run.suspended:  # else it is the suspension, or what the function made of that
            raise
    finally:
        current_run.reset(outside)
    if run.replay and not run.suspended:
        run.replay.check_awaited()


def _take(value: Any, answer: Answer) -> None:
    if type(value) is str:
        answer.add(value, last=True)
    elif isinstance(value, Coroutine | AsyncGeneratorType):
        from meshgate.agents.runtime.loop import await_value

        _take(await_value(value, answer.run, answer.add), answer)
    elif isinstance(value, Iterator):
        answer.add(_stream(value, answer), last=True)
    else:
        answer.add(value, last=True)


def _stream(values: Iterator[object], answer: Answer) -> object:
    """Gives what the generator returned."""
    run = answer.run
    try:
        while not (run.stopped or run.ended):
            answer.add(next(values))
            run.make_room()
    except StopIteration as stop:
        return stop.value
    finally:
        if isinstance(values, Generator):
            values.close()
    return None


def _name(artifact: Artifact) -> str:
    if not isinstance(artifact.name, str) or not 0 < len(artifact.name) <= _MAX_NAME:
        cure = f'Begin with a name of up to {_MAX_NAME} characters, as in Artifact("report", text).'
        raise Unsendable("an Artifact with no proper name", cure)
    return to_text(artifact.name)


def _ended(ending: TurnEnded, turn: Turn, answer: Answer) -> End:
    if isinstance(ending, Unsendable | Misuse):
        raise ending
    run, state, text = answer.run, cast(State, ending.state), to_text(str(ending))
    if state not in states.SETTLED:
        raise Unsendable(f"a {type(ending).__name__} whose state ends no turn", "Raise Failed or Rejected.")
    parts = run.counted([Part(text)]) if text else []
    if state in states.INTERRUPTED:
        answer.close()
        run.host.put(run, run.saved(turn.state), final=True)
    detail = _logged(run, ending.__cause__, "its caller was told why") if ending.__cause__ else ""
    return End(*run.ids, 0, state, parts, detail=detail)


def _failed(run: Run, text: str, detail: str = "") -> End:
    return End(*run.ids, 0, states.FAILED, [Part(printable(text[:_MAX_DETAIL]))], detail=detail)


def _crashed(run: Run, error: BaseException) -> End:
    label = f"error id {run.start.task[-8:]}"
    detail = "" if run.stopped and isinstance(error, Canceled) else _logged(run, error, label)
    return _failed(run, f"The agent failed. Its operator can look up the {label}.", detail)


def _logged(run: Run, error: BaseException, label: str) -> str:
    trace = "".join(traceback.format_exception(error))[-_MAX_DETAIL:]
    detail = f"{run.start.preset} failed in task {run.start.task} ({label}):\n{printable(trace).rstrip()}"
    log.error("%s", detail)
    return detail
