"""A task with no hub: its runs, its journal, its children and its clock.

Time passes only on paper. A child runs in the thread of whoever waits for it, and has a clock of its own.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from meshgate.agents.definition import Function, by_name
from meshgate.agents.runtime.run import Run
from meshgate.agents.runtime.runner import perform
from meshgate.agents.runtime.sessions import Sessions
from meshgate.client.a2a.result import Result
from meshgate.testing.fake_files import FakeFiles
from meshgate.wire import a2a, calls, states
from meshgate.wire import worker as wire
from meshgate.wire.checks import check_message
from meshgate.wire.fold import Fold
from meshgate.wire.json import encode
from meshgate.wire.text import new_id, now_us


class FakeConversation:
    """What the tasks of one conversation share."""

    def __init__(self) -> None:
        self.id = new_id()
        self.history: list[a2a.Message] = []
        self.sessions = Sessions()
        self.kept: dict[str, FakeConversation] = {}  # those that `turn.ask` has, by the callee's name
        weakref.finalize(self, self.sessions.close)


@dataclass
class Scene:
    """What a test has set up, for a task and all its descendants."""

    host: Callable[["FakeTask"], Any]
    caller: wire.Caller
    peers: Mapping[str, Function] = field(default_factory=dict)
    tools: Mapping[str, Callable[[str], str]] = field(default_factory=dict)
    answers: deque[list[a2a.Part] | None] = field(default_factory=deque)
    crash: bool = False
    files: FakeFiles = field(default_factory=FakeFiles)


@dataclass
class FakeQuestion:
    """A question that a run has asked."""

    call: calls.AskQuestion
    state: calls.QuestionState
    due: float  # by the task's clock
    ignored: bool = False  # the test has said that nobody answers

    @property
    def is_open(self) -> bool:
        return self.state.parts is None and not self.state.timed_out


@dataclass
class FakeCall:
    """One message to a child, and what came of it once its parent may know."""

    key: str
    child: "FakeTask"
    outcome: a2a.Task | None = None


class FakeTask:
    """Stands in for what a hub stores of a task, and starts its runs."""

    def __init__(
        self, agent: Function, scene: Scene, talk: FakeConversation, parent: "FakeTask | None" = None
    ) -> None:
        [(self._function, self.preset)] = by_name([agent]).values()
        self.id, self.scene, self.talk = new_id(), scene, talk
        self.now: int = parent.now if parent else now_us()
        self.start: wire.Start
        self._agent, self._changed = agent, False
        self.is_child = parent is not None
        self.saved: dict[str, Any] = {}
        self.progress: list[str] = []
        self.steps: list[str] = []
        self.runs = 0
        self.end: wire.End | None = None
        self.suspended: wire.Suspend | None = None

    def submit(self, parts: list[a2a.Part], skill: str, sender: str, metadata: a2a.Metadata = None) -> None:
        """Begins a turn, with a journal of its own."""
        if skill:
            metadata = (metadata or {}) | {"skill": skill}
        message = a2a.Message(new_id(), "ROLE_USER", parts, self.talk.id, self.id, metadata)
        earlier = self.start.skill if self.runs else ""
        skill = check_message(message, self.preset) or earlier or self.preset.skill_ids[0]
        session, caller = "" if self.preset.isolated else self.talk.id, self.scene.caller
        self.start = wire.Start(self.id, 0, self.preset.name, message, session, skill=skill, sender=sender)
        self.start.conversation, self.start.reads_project = self.talk.id, True
        self.start.caller_id, self.start.caller_name = caller.id, caller.name
        self.start.details = wire.Details(caller.groups, caller.claims)
        self.history = list(self.talk.history)
        self.journal: dict[str, Any] = {}
        self.questions: dict[str, FakeQuestion] = {}
        self.calls: list[FakeCall] = []
        self.tool_results: dict[str, calls.ChildState] = {}
        self.visited: set[str] = set()  # the keys of the questions and children that the last run came to
        self.fold = Fold()
        self.end = self.suspended = None

    def carry_on(self, agent: Function, scene: Scene) -> None:
        """The test goes on with this task, perhaps with a newer agent. What it leaves out stays as it was."""
        self._changed = agent is not self._agent
        [(self._function, self.preset)] = by_name([agent]).values()
        own = self.scene
        own.peers, own.tools = scene.peers or own.peers, scene.tools or own.tools
        own.answers, own.crash = scene.answers, scene.crash
        self.progress, self.steps = [], []

    def advance(self, limit: float = math.inf) -> bool:
        """Says whether the turn ended. It stops short if it needs an answer, or a time after `limit`."""
        while not self.end:
            woken_by = self._wake(limit) if self.suspended else ""
            if woken_by is None:
                return False
            self._run(woken_by)
        return True

    def cancel(self) -> None:
        if not self.end or self.end.state in states.INTERRUPTED:
            self.end = wire.End(self.id, self.runs, 0, states.CANCELED)

    def open_questions(self) -> Iterator[FakeQuestion]:
        """Those that keep this task, or a descendant, from going on."""
        if not self.end:
            asked = [self.questions[name] for name in self.suspended.questions] if self.suspended else []
            yield from (one for one in asked if one.is_open and not one.ignored)
            for call in self.calls:
                yield from call.child.open_questions()

    def answer(self, question: FakeQuestion, parts: list[a2a.Part], by: str = "") -> None:
        """With no name, it is from the caller, or from the first of those who were asked."""
        name = by or next(iter(question.call.to), "")
        question.state.parts, question.state.by = (
            parts,
            wire.Caller(name, name) if name else self.scene.caller,
        )

    def task(self) -> a2a.Task:
        """As its caller would read it."""
        state: a2a.State = states.WORKING
        parts: list[a2a.Part] = []
        if self.end:
            silent = self.end.silent and not self.is_child
            state, parts = (
                (states.FAILED, [a2a.Part(wire.NO_REPLY)]) if silent else (self.end.state, self.end.parts)
            )
        elif question := self.question_for_caller():
            state, parts = states.INPUT_REQUIRED, [a2a.Part(question.call.text)]
        said = a2a.Message(new_id(), "ROLE_AGENT", parts, self.talk.id, self.id) if parts else None
        update = a2a.StatusUpdate(self.id, a2a.TaskStatus(state, said), self.talk.id)
        self.fold.add(a2a.StreamResponse(status_update=update))
        return self.fold.task()

    def question_for_caller(self) -> FakeQuestion | None:
        return next(
            (one for one in self.open_questions() if one.call.task == self.id and not one.call.to), None
        )

    def settle(self, call: FakeCall, limit: float) -> bool:
        """Runs the child until it ends or asks this task, and says whether it did so by `limit`."""
        if not call.outcome and self._would_settle(call, limit):
            call.outcome = call.child.task()
        return call.outcome is not None

    def _wake(self, limit: float) -> str | None:
        """Moves the clock to the first thing that the run waits for, and gives its key; or else None."""
        assert self.suspended
        asked = [self.questions[name] for name in self.suspended.questions]
        for question in asked:
            self._take_answer(question)
            if not question.is_open:
                return question.call.key
        first = min([self.suspended.wake_at or math.inf, *(one.due for one in asked)])
        awaited = [self.calls[after] for after in self.suspended.children.values()]
        if ended := [call for call in awaited if self._would_settle(call, min(first, limit))]:
            call = min(ended, key=lambda call: call.child.now)
            self.now = max(self.now, call.child.now)
            for one in ended:
                self.settle(one, self.now)
            return call.key
        if first > limit or first == math.inf or any(self.open_questions()):
            return None
        self.now = max(self.now, int(first))
        for question in asked:
            question.state.timed_out = question.due <= self.now
        return ""

    def _would_settle(self, call: FakeCall, limit: float) -> bool:
        child = call.child
        return bool(child.advance(limit) or child.question_for_caller()) and child.now <= limit

    def _take_answer(self, question: FakeQuestion) -> None:
        """A child's question to its caller is for its parent, and takes none of the test's answers."""
        for_the_test = question.call.to or not self.is_child
        if for_the_test and self.scene.answers and question.is_open and not question.ignored:
            if parts := self.scene.answers.popleft():
                self.answer(question, parts)
            else:
                question.ignored = True

    def _run(self, woken_by: str) -> None:
        self.runs += 1
        self.suspended = None
        self.visited.clear()
        start = self.start
        start.run, start.state, start.steps = self.runs, self.saved, len(self.journal)
        start.now = self.now if self.preset.durable else 0
        hub = self.scene.host(self)
        perform(self._function, Run(msgspec.json.decode(encode(start), type=wire.Start), self.preset, hub))
        hub.over.wait()
        if self.end:
            said = a2a.Message(new_id(), "ROLE_AGENT", Result.of(self.task()).parts, self.talk.id, self.id)
            self.talk.history += [start.message, said]
            return
        self.talk.sessions.close()  # as if another worker took it on
        if self.suspended and woken_by and woken_by not in self.visited and not self._changed:
            raise AssertionError(
                f"On a replay, {self.preset.name} did not come back to the question or the child that it "
                "waited for. Their arguments must be the same each time: work out in a step whatever "
                "varies, such as the time or a new id."
            )
