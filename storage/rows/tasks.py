"""Agents, workers, and tasks with all that belongs to them."""

from operator import attrgetter
from typing import Any, Literal

from msgspec import Raw

from meshgate.storage.tables import Row, table
from meshgate.wire.a2a import State
from meshgate.wire.presets import Preset


@table("preset", "name", resident=True, order="created")
class PresetRow(Row, frozen=True):
    """An agent that a worker has offered, as last offered."""

    name: str
    created: int
    published: bool  # it has had its inbound, once
    spec: Preset


@table("worker", "id", resident=True, order="id")
class Worker(Row, frozen=True):
    id: str
    label: str
    version: str
    since: int
    slots: dict[str, int]  # by preset
    hub: str = ""  # empty while it has no socket, and its lease runs
    link: str = ""
    draining: bool = False
    hung_up: bool = False  # it closed the socket itself, so it is probably dead


TaskOrigin = Literal["a2a", "mesh"]  # what began it, and so who gets its result
ExecutorKind = Literal["worker", "member", "remote"]  # what runs it
Phase = Literal["", "held", "ready", "running", "merged"]


@table(
    "task",
    "id",
    indexes=["inbound owner state updated", "context_id updated", "state updated"],
    resident="active",
    groups={
        "inbound": attrgetter("inbound"),
        "session": attrgetter("session"),
        "ready": lambda task: task.phase == "ready" and task.preset,
        "slot": lambda task: task.worker and (task.worker, task.preset),
        "merged_into": attrgetter("merged_into"),
    },
    order="submitted",
)
class Task(Row, frozen=True):
    """Where a task stands. What was said in it is in its events.

    An active task is `held` behind another of its session, `ready` for a worker, `running`,
    or `merged` into the running turn that read it from its inbox.
    """

    id: str
    inbound: str
    owner: str
    context_id: str
    preset: str
    created: int
    updated: int  # when its status last changed
    state: State = "TASK_STATE_SUBMITTED"
    origin: TaskOrigin = "a2a"
    executor: ExecutorKind = "worker"
    skill: str = ""
    sender: str = ""
    session: str = ""
    seq: int = 0  # its last event
    input: int = 0  # the event with the message that this turn answers
    turn: int = 0
    active: bool = False
    phase: Phase = ""
    submitted: int = 0  # this turn
    started: int = 0  # this run
    worker: str = ""  # or the hub that calls the remote agent
    run: int = 0  # rises with every start; output of an older run is dropped
    attempt: int = 0  # starts of this turn
    output: int = 0  # the last output stored of this run
    size: int = 0
    chain: str = ""  # the sessions that wait for it, with spaces between
    merged_into: str = ""
    project: str = ""  # for a task that a mesh message began
    mesh_sequence: int = 0  # that message; or, on a bridge to a member, the last one either way
    alone: bool = False  # it never enters another turn's inbox
    trace: bool = False
    hooks: bool = False
    reply: bool = False  # it ended with a direct reply
    error: str = ""  # a code
    status_text: str = ""
    detail: str = ""  # for the operator alone


@table("event", "task seq")
class Event(Row, frozen=True):
    task: str
    seq: int
    at: int
    kind: Literal["message", "artifact", "trace", "status", "settled"]
    size: int
    body: Raw  # a StreamResponse


@table("saved", "task")
class Saved(Row, frozen=True):
    """`turn.state`."""

    task: str
    state: dict[str, Any]


@table("tally", "inbound owner state", resident=True)
class Tally(Row, frozen=True):
    """How many tasks have settled in a state, so that totals cost the same however many there are."""

    inbound: str
    owner: str
    state: State
    count: int


@table("session", "context_id inbound owner", indexes=["updated"])
class Session(Row, frozen=True):
    context_id: str
    inbound: str
    owner: str
    id: str
    created: int
    updated: int
    tasks: int = 0
    worker: str = ""  # the one that holds its live state


@table("repeat", "digest")
class IdempotencyKey(Row, frozen=True):
    """A message that a caller has sent, and the task that it went to."""

    digest: str
    task: str
    run: int  # the task's, before this message
    created: int


@table("hook", "task id", resident="due")
class Hook(Row, frozen=True):
    """A webhook. Its outbox is the task's events after `sent`."""

    task: str
    id: str
    url: str
    version: str
    caller: str  # the address that registered it
    sent: int
    due: bool = False
    token: str = ""
    scheme: str = ""
    credentials: str = ""


@table("exchange", "project sequence")
class AwaitedReply(Row, frozen=True):
    """A mesh message that a task sent and awaits an answer to."""

    project: str
    sequence: int
    task: str
    kind: Literal["ask", "question"]
    answer: int = 0  # the reply's sequence
    error: str = ""


@table("remote_context", "outbound conversation")
class RemoteContext(Row, frozen=True):
    outbound: str
    conversation: str
    context_id: str
    updated: int
