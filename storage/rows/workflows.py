"""What ties tasks together and carries them through time: journals, children, timers and schedules."""

from operator import attrgetter
from typing import Literal

from msgspec import Raw

from meshgate.storage.tables import Row, table
from meshgate.wire.a2a import Part
from meshgate.wire.worker import Caller


@table("step", "task turn key")
class Step(Row, frozen=True):
    """A finished step or a sleep, in the journal of a durable turn."""

    task: str
    turn: int
    key: str
    name: str
    kind: Literal["step", "failed", "sleep"]
    at: int  # when it was stored
    took: int
    size: int
    value: Raw


@table("child_call", "task turn key")
class ChildCall(Row, frozen=True):
    """A message to a child, in the journal of its parent's turn."""

    task: str
    turn: int
    key: str
    child: str
    after: int  # the message's event in the child


@table(
    "open_child",
    "task child",
    resident="lends",
    groups={"slot": attrgetter("worker", "preset"), "task": attrgetter("task")},
)
class OpenChild(Row, frozen=True):
    """A child that has not ended, and whether its parent waits for it."""

    task: str  # the parent
    child: str
    wakes: bool = False  # the parent is suspended until the child ends or asks
    lends: bool = False  # the parent waits in a slot, which a child may use meanwhile
    worker: str = ""  # that slot's
    preset: str = ""


@table("question", "id", indexes=["task", "open asked"])
class Question(Row, frozen=True):
    """A question of a durable turn, with its answer."""

    id: str
    task: str
    agent: str
    text: str
    asked: int
    to: list[str]  # token ids, `user:…` and `group:…`; empty for the task's own caller
    shown_to: list[str]  # as the agent wrote them
    caller: str  # the task's
    due: int = 0
    open: bool = True
    closed: int = 0  # when; with no `answer`, it timed out or its task ended
    answer: list[Part] | None = None
    by: Caller | None = None


@table("timer", "task question", indexes=["at"])
class Timer(Row, frozen=True):
    """When a question times out; or, with none, when a suspended task wakes."""

    task: str
    question: str
    at: int


@table("task_count", "name", indexes=["updated"])
class TaskCount(Row, frozen=True):
    """How many unfinished descendants a task has, or how many turns a message has set off."""

    name: str
    count: int
    updated: int


@table("schedule", "preset", resident=True)
class Schedule(Row, frozen=True):
    preset: str
    cron: str
    timezone: str
    due: int  # 0: never again
    last_task: str = ""
    last_at: int = 0
    skipped: int = 0  # runs left out, because the last was unfinished
    last_skipped_at: int = 0
