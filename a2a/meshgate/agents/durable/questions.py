"""`turn.question`: asks a person, and goes on when they answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from meshgate.agents.durable.replay import Replay
from meshgate.agents.durable.sleeps import seconds_of
from meshgate.agents.durable.waits import Operation, Wake
from meshgate.agents.files import local_files
from meshgate.agents.parts import Ready, data_of
from meshgate.agents.results import to_text
from meshgate.agents.runtime.run import Misuse
from meshgate.client.files import File
from meshgate.errors import Timeout
from meshgate.wire.a2a import text_of
from meshgate.wire.calls import AskQuestion, QuestionState
from meshgate.wire.text import quoted
from meshgate.wire.worker import Caller

_POLL_SECONDS = 1.0  # only while a step beside the question keeps the run from suspending


@dataclass(frozen=True, slots=True)
class QuestionAnswer(Ready):
    """What a person answered to `turn.question`. `by` says who, as `turn.caller` does."""

    text: str
    data: list[Any]
    files: list[File]
    by: Caller


def question(
    replay: Replay,
    text: str,
    to: str | Iterable[str] | None,
    timeout: float | timedelta | None,
    key: str | None,
) -> QuestionAnswer:
    replay.allow("question")
    if not isinstance(text, str) or not text.strip():
        raise Misuse(f'turn.question takes the text to ask, as in turn.question("Pay?"), not {text!r:.80}.')
    run, names = replay.run, _names(to)
    seconds = None if timeout is None else seconds_of(timeout, "The timeout of turn.question")
    call = AskQuestion(*run.ids, replay.key("question", (text, names), key), to_text(text), names, seconds)

    def work(operation: Operation) -> QuestionAnswer:
        state: QuestionState = replay.ask_hub(call.key, "question", lambda: run.call(call, QuestionState))

        def look(longest: float) -> QuestionState | None:
            nonlocal state
            if longest and not _is_over(state):
                operation.pause(min(longest, _POLL_SECONDS))
                state = run.call(call, QuestionState)
            return state if _is_over(state) else None

        operation.wait(look, lambda: Wake(question=state.id), hold=0)
        if state.parts is None:
            raise Timeout(f"Nobody answered {quoted(text)} in time.")
        files = local_files(state.parts, run)
        return QuestionAnswer(text_of(state.parts), data_of(state.parts), files, state.by or Caller("", ""))

    return replay.perform("question", call.key, work)


def _is_over(state: QuestionState) -> bool:
    return state.parts is not None or state.timed_out


def _names(to: str | Iterable[str] | None) -> list[str]:
    """An empty list is refused: passing for None, it would let the caller approve its own request."""
    if to is None:
        return []
    names = list(to) if isinstance(to, Iterable) and not isinstance(to, str) else [to]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise Misuse(
            f'turn.question takes who may answer, as in to=["dana", "group:finance"], not to={to!r:.80}. '
            "Leave it out to ask the task's own caller."
        )
    return sorted(map(to_text, names))
