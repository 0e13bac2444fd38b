"""For tests of your own agents: `run` needs no hub, and `temporary_hub` starts a real one."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from meshgate.agents.definition import Function
from meshgate.client.a2a.result import Result
from meshgate.client.files import File, FileLike
from meshgate.testing.fake_hub import FakeHub
from meshgate.testing.fake_task import FakeConversation, FakeTask, Scene
from meshgate.testing.temporary import TemporaryHub, temporary_hub
from meshgate.wire import states
from meshgate.wire.a2a import Part
from meshgate.wire.worker import Caller

__all__ = ["Caller", "Outcome", "TemporaryHub", "run", "temporary_hub"]


@dataclass(frozen=True, slots=True)
class Outcome(Result):
    """A `Result`, with what only the agent's operator would see."""

    progress: list[str] = field(default_factory=list)
    saved: dict[str, Any] = field(default_factory=dict)  # `turn.state`, as last stored
    traceback: str = ""
    steps: list[str] = field(default_factory=list)  # the name of each step whose result was stored
    questions: list[str] = field(default_factory=list)  # those that wait for an answer
    runs: int = 1  # how often the function was called
    waited: timedelta = timedelta()  # how long this would have taken on a hub
    _task: FakeTask | None = field(default=None, repr=False, compare=False)


def run(
    agent: Function,
    text: str = "",
    *,
    data: Any = None,
    files: Iterable[FileLike] = (),
    skill: str = "",
    sender: str = "test",
    caller: Caller | None = None,
    metadata: dict[str, Any] | None = None,
    state: dict[str, Any] | None = None,
    attempt: int = 1,
    after: Outcome | None = None,
    peers: Mapping[str, Function] | None = None,
    tools: Mapping[str, Callable[[str], str]] | None = None,
    answers: Iterable[str | dict[str, Any] | None] = (),
    crash: bool = False,
) -> Outcome:
    """Runs one turn in this thread, as a worker would. A failure is a result too; `.check()` raises it.

    `after` carries on the conversation of an earlier outcome, and answers its question if it asked one.
    `peers` are the agents that it can ask or start; `tools` are functions from a prompt to text.

    A durable agent is suspended and replayed at every wait, and no time passes. `answers` go to its questions
    in order; None lets one time out. With `crash`, its worker also dies after each step.
    """
    earlier = after._task if after else None
    scene = Scene(FakeHub, caller or Caller(sender, sender), peers or {}, tools or {}, crash=crash)
    scene.files = earlier.scene.files if earlier else scene.files
    scene.answers = deque(map(_answer_parts, answers))
    parts = _parts(text, data, files)
    question = next(earlier.open_questions(), None) if earlier else None
    if earlier and after and (question or after.state in states.INTERRUPTED):
        task = earlier
        task.carry_on(agent, scene)
    else:
        task = FakeTask(agent, scene, earlier.talk if earlier else FakeConversation())
    if question:
        task.answer(question, parts, "" if sender == "test" else sender)
    else:
        task.submit(parts, skill, sender, metadata)
    task.start.attempt, task.saved = attempt, task.saved if state is None else state
    began = task.now
    task.advance()
    return _outcome(task, began)


def _outcome(task: FakeTask, began: int) -> Outcome:
    result = Result.of(task.task())
    return Outcome(
        *(result.state, result.parts, task.id, task.talk.id, result.status_text, result.task),
        progress=task.progress,
        saved=task.saved,
        traceback=task.end.detail if task.end else "",
        steps=task.steps,
        questions=[one.call.text for one in task.open_questions()],
        runs=task.runs,
        waited=timedelta(seconds=round((task.now - began) / 1e6)),
        _task=task,
        _file_of=task.scene.files.file_of,
    )


def _parts(text: str, data: Any, files: Iterable[FileLike]) -> list[Part]:
    others = ([] if data is None else [Part(data=data)]) + [File.of(file).to_part() for file in files]
    return [Part(text), *others] if text or not others else others


def _answer_parts(answer: str | dict[str, Any] | None) -> list[Part] | None:
    if answer is None:
        return None
    return [Part(answer) if isinstance(answer, str) else Part(data=answer)]
