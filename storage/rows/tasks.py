"""Agents, workers, and tasks with all that belongs to them."""

from operator import attrgetter
from typing import Any, Literal

from msgspec import Raw

from meshgate.storage.tables import Row, table
from meshgate.wire.a2a import State
from meshgate.wire.presets import Preset
from meshgate.wire.worker import Details


@table("preset", "name", resident=True, order="created")
class PresetRow(Row, frozen=True):
    """An agent that a worker has offered, as last offered."""

    name: str
    created: int
    published: bool  # it has had its inbound, once
    spec: Preset
    offered_by: str = ""  # the id of the worker's token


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
    isolates: bool = False  # it can start workers that are `apart`
    apart: bool = False  # it runs suspects alone, one at a time
    abandoned: int = 0  # stopped turns that still hold a thread


TaskOrigin = Literal["a2a", "mesh", "child", "schedule"]  # what began it, and so who gets its result
ExecutorKind = Literal["worker", "member", "remote"]  # what runs it
Phase = Literal["", "held", "ready", "running", "merged", "suspended"]


@table(
    "task",
    "id",
    indexes=[
        "inbound owner state updated",
        "context_id updated",
        "state updated",
        "caller_name state updated",
        "short",
    ],
    resident="active",
    groups={
        "inbound": attrgetter("inbound"),
        "session": lambda task: not task.merged_into and task.session,
        "slot": lambda task: task.phase == "running" and (task.worker, task.preset),
        "merged_into": attrgetter("merged_into"),
    },
    order="submitted",
)
class Task(Row, frozen=True):
    """Where a task stands. What was said in it is in its events.

    An active task is in memory. It is `held` behind another of its session, `ready` for its executor,
    `running`, or `merged` into the turn that read it from its inbox. A `suspended` one is on disk alone.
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
    short: str = ""  # the end of its id, by which people look it up
    skill: str = ""
    session: str = ""

    # Whom it is for.
    sender: str = ""
    caller: str = ""  # the id by which queues are shared; a child has its parent's
    caller_name: str = ""
    base_url: str = ""  # at which the caller reaches the hub
    readable: str = ""  # the project whose history the caller may read
    details: bool = False  # it has a row in `TaskDetails`
    traceparent: str = ""
    trace: bool = False
    hooks: bool = False

    # Its events.
    seq: int = 0  # the last
    input: int = 0  # the message that this turn answers
    heard: int = 0  # the last message: that one, or the answer to a question of a durable turn
    tail: int = 0  # the key of the last row of chunks
    input_size: int = 0
    size: int = 0  # of its output
    logged: int = 0  # bytes in `TaskLog`

    # This turn.
    turn: int = 0
    active: bool = False
    phase: Phase = ""
    submitted: int = 0  # when it last joined the queue
    began: int = 0  # when it first ran
    home: str = ""  # the worker that holds its session's live state
    attempt: int = 0  # its starts, other than those after a suspension
    deaths: int = 0  # of workers while they ran it, since its last journal entry
    suspect: bool = False  # it was running when a worker died, so it runs apart
    resumed: bool = False  # it has been suspended, and goes on
    used: int = 0  # microseconds of its timeout, in the runs before this one
    steps: int = 0
    asked: bool = False  # it has rows in `Question`
    mark: str = ""  # how far its stored output has come, in its worker's own terms
    question: str = ""  # the id of the one that its caller is to answer

    # This run.
    run: int = 0  # rises with every start; output of an older run is dropped
    started: int = 0
    ran: int = 0  # seconds of its timeout that it has used, stored now and then for a hub that restarts
    worker: str = ""  # or the hub that calls the remote agent
    output: int = 0  # the last output stored

    # Its place among other tasks.
    chain: str = ""  # the sessions that wait for it, with spaces between
    parent: str = ""
    root: str = ""  # of a child: its furthest ancestor
    children: bool = False
    tool: bool = False  # it is the call of a remote skill as a tool
    cause: str = ""  # the first of the messages that led to it; see `cascades`
    merged_into: str = ""
    project: str = ""  # if it is done for a project: for a mesh message, or a schedule
    mesh_sequence: int = 0  # the message that it answers; or, when a member runs it, the last either way
    answer_sequence: int = 0  # of a child: the message that holds its result
    recorded: bool = False  # of a child: the call and its answer are in its project's history
    shared_input: int = 0  # the sequence of its first message, if that is kept only in the history
    alone: bool = False  # it never enters another turn's inbox

    # How it ended.
    reply: bool = False  # with a direct reply
    error: str = ""  # a code
    status_text: str = ""
    detail: str = ""  # for the operator alone


@table("task_details", "task")
class TaskDetails(Row, frozen=True):
    task: str
    details: Details


@table("task_log", "task place")
class TaskLog(Row, frozen=True):
    """A record that a turn logged."""

    task: str
    place: int
    at: int
    level: str
    text: str


@table("event", "task seq")
class Event(Row, frozen=True):
    """One event of a task; or several chunks of text in a row, as `storage.chunks` packs them."""

    task: str
    seq: int
    at: int
    kind: Literal["message", "artifact", "trace", "status", "settled"]
    size: int
    body: Raw  # a StreamResponse
    count: int = 1  # how many events it holds, from `seq` on
    lengths: str = ""  # of their texts, in bytes of JSON, with spaces between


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
    """A mesh message whose reply goes to a task.

    An `ask` is answered by the member that runs that child. A `question` is one that a mesh task asked.
    """

    project: str
    sequence: int
    task: str
    kind: Literal["ask", "question"]


@table("remote_context", "outbound conversation", indexes=["updated"])
class RemoteContext(Row, frozen=True):
    outbound: str
    conversation: str
    context_id: str
    updated: int
