"""What a worker and the hub say to each other.

Turns and their output travel over the WebSocket `/v1/worker`, as one frame or a JSON array of them.
What a running turn asks of the hub is in `calls.py`.
"""

from typing import Any, Literal

from meshgate.wire.a2a import Message, Part, State
from meshgate.wire.presets import Preset, Shape

PROTOCOL_VERSION = 2
LEASE_SECONDS = 30.0  # how long a worker with no socket keeps its turns
MAX_STATE_BYTES = 1 << 20
MAX_STEP_BYTES = 8 << 20
MAX_LOG_BYTES = 64 << 10  # of what one task logs
NO_REPLY = "agent produced no reply"


class Caller(Shape):
    """Whom a task is for: a token, a signed-in user, a mesh member, a schedule, or else an address."""

    id: str
    name: str
    groups: list[str] = []
    claims: dict[str, Any] = {}


class Details(Shape):
    """The rest of the request that began a turn. Most requests have none."""

    groups: list[str] = []  # the caller's
    claims: dict[str, Any] = {}
    metadata: dict[str, Any] = {}  # the request's own, not its message's
    extensions: list[str] = []  # those that it activated
    headers: dict[str, str] = {}  # those in `forward_headers`
    traceparent: str = ""
    history: list[Message] | None = None  # given by the caller, in place of the stored conversation


class Frame(Shape, tag_field="type", tag=str.lower):
    """Anything that a worker or the hub sends. Its `type` is its class name in lower case."""


# From a worker.


class Offer(Frame):
    """The first frame on each socket.

    The hub sends again the turns that it gave this worker and that are not in `holding`,
    and stops those in `holding` that have ended.
    """

    protocol_version: int
    worker: str  # made once per process, by `new_id`
    label: str  # its host and pid, for people
    version: str
    presets: list[Preset]
    holding: list[tuple[str, int]] = []  # (task, run) that run here, or have output not yet stored
    draining: bool = False
    isolates: bool = False  # it heeds `Isolate`
    apart: bool = False  # it takes only turns that were running when a worker died, and one at a time


class Health(Frame):
    """Sent when it changes, and after an offer if it is not 0."""

    abandoned: int  # turns that were stopped, and still hold a thread


class Drain(Frame):
    """Asks for no new turns. The hub answers `Drained`."""


class Leave(Frame):
    """The process is about to exit: any turn that it still has is lost."""


class Output(Frame):
    """Numbered from 1 in each run. The worker keeps it until it is `Stored`, and resends it in order."""

    task: str
    run: int
    number: int


class Chunk(Output):
    """A piece of an artifact."""

    artifact: str  # its name
    parts: list[Part]
    append: bool = False
    last: bool = False
    mark: str = ""  # how far a durable turn's output has come; a replay gets the last one that was stored


class Progress(Output):
    """The text of a `WORKING` status."""

    text: str
    mark: str = ""


class Step(Output):
    """An entry in a durable turn's journal. The hub does not look into its value."""

    key: str
    name: str
    value: Any
    kind: Literal["step", "failed", "sleep"] = "step"
    took: int = 0  # microseconds; for a sleep, how long it will take


class Suspend(Output):
    """The last output of a durable run that waits. The task starts again when any of these comes."""

    wake_at: int = 0  # in microseconds, by the hub's clock
    children: dict[str, int] = {}  # each id with its `after`: one of them ends or asks
    questions: list[str] = []  # one of them is answered or times out


class Log(Output):
    """A record that the turn logged, for the operator alone."""

    at: int
    level: str
    text: str


class Save(Output):
    """`turn.state`, to be stored with the task."""

    state: dict[str, Any]


class Trace(Output):
    """The start or end of a tool call, for a caller who asked to see those."""

    event: dict[str, Any]


class End(Output):
    """The last output of a turn that has ended or asks for input."""

    state: State  # terminal or interrupted
    parts: list[Part] = []  # the closing message or the question, if any
    reply: bool = False  # `parts` is a `Reply`
    silent: bool = False  # the function gave nothing at all
    detail: str = ""  # a traceback, for the operator alone


WorkerFrame = Offer | Health | Drain | Leave | Chunk | Progress | Step | Suspend | Log | Save | Trace | End


# From the hub.


class Welcome(Frame):
    """The offer was taken."""

    max_output_bytes: int  # of a task's output, counted as encoded JSON


class Refusal(Frame):
    """The offer was refused, for good. The socket closes next."""

    message: str


class Start(Frame):
    """Hands the worker one run of a task."""

    task: str
    run: int  # rises with each start of this task; output of an older run is dropped
    preset: str
    message: Message
    session: str = ""  # safe as a folder's name; empty for an isolated agent
    attempt: int = 1
    skill: str = ""
    sender: str = ""
    state: dict[str, Any] = {}
    trace: bool = False  # the caller wants `Trace` output
    on_mesh: bool = False  # a mesh message began this turn
    caller_id: str = ""
    caller_name: str = ""
    conversation: str = ""  # names it where `session` is empty
    details: Details | None = None
    reads_project: bool = False  # the caller may read the history of the agent's project
    now: int = 0  # for a durable agent: the hub's clock, in microseconds
    fetch: bool = False  # the message's parts only stand for those that `GetInput` gives
    steps: int = 0  # how many the journal of this turn has
    journal: dict[str, Any] | None = None  # all of them, if they are few and small; else see `GetJournal`
    mark: str = ""
    started: int = 0  # when the hub began this run, in microseconds


class Stop(Frame):
    """The run was cancelled, timed out or was given up."""

    task: str
    run: int


class Stored(Frame):
    """So many more of the outputs sent on this socket are on disk, oldest first."""

    count: int


class Drained(Frame):
    """No `Start` follows this."""


class Isolate(Frame):
    """Turns wait to run apart: keep so many `apart` workers running. It is repeated while they wait."""

    count: int


class CloseSession(Frame):
    """Drop this conversation's dict and folder."""

    session: str


HubFrame = Welcome | Refusal | Start | Stop | Stored | Drained | Isolate | CloseSession
