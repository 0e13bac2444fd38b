"""What a worker and the hub say to each other.

Turns and their output travel over the WebSocket `/v1/worker`, as one frame or a JSON array of them.
What a running turn asks of the hub is a `POST /v1/worker/call`.
"""

from typing import Any

import msgspec

from meshgate.wire import mesh
from meshgate.wire.a2a import Message, Part, State
from meshgate.wire.tools import ToolRequest

PROTOCOL_VERSION = 1
LEASE_SECONDS = 30.0  # how long a worker with no socket keeps its turns
MAX_STATE_BYTES = 1 << 20
MEMBER_PREFIX = "mesh:"  # begins a preset that stands for a mesh member
NO_REPLY = "agent produced no reply"
DEFAULT_SKILL = "chat"


class Shape(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class Skill(Shape, forbid_unknown_fields=True):
    """A skill as its agent defines it. The card's form is `a2a.Skill`."""

    id: str
    name: str = ""
    description: str = ""
    tags: list[str] = []
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []


class Preset(Shape):
    """An agent, as its worker offers it. The name follows the rule for member names."""

    name: str
    description: str = ""
    version: str = "1.0.0"
    skills: list[Skill] = []
    project: str = ""
    publish: bool = True
    isolated: bool = False
    timeout: float | None = None  # seconds; None is the hub's setting, 0 is no limit
    retries: int = 0
    concurrency: int = 32
    input_modes: list[str] = []  # none: anything
    versions: list[str] = msgspec.field(default_factory=lambda: ["1.0", "0.3"])
    dedupe: bool = True

    @property
    def skill_ids(self) -> list[str]:
        """The first is that of a message which names none."""
        return [skill.id for skill in self.skills] or [DEFAULT_SKILL]


class Frame(Shape, tag_field="type", tag=str.lower):
    pass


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
    artifact: str  # its name
    parts: list[Part]
    append: bool = False
    last: bool = False


class Progress(Output):
    text: str


class Save(Output):
    state: dict[str, Any]


class Trace(Output):
    event: dict[str, Any]


class End(Output):
    state: State  # terminal or interrupted
    parts: list[Part] = []  # the closing message or the question, if any
    reply: bool = False  # `parts` is a `Reply`
    silent: bool = False  # the function gave nothing at all
    detail: str = ""  # a traceback, for the operator alone


WorkerFrame = Offer | Drain | Leave | Chunk | Progress | Save | Trace | End


# From the hub.


class Welcome(Frame):
    max_output_bytes: int  # of a task's output, counted as encoded JSON


class Refusal(Frame):
    """The offer was refused, for good. The socket closes next."""

    message: str


class Start(Frame):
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


class Stop(Frame):
    """The run was cancelled, timed out or was given up."""

    task: str
    run: int


class Stored(Frame):
    """So many more of the outputs sent on this socket are on disk, oldest first."""

    count: int


class Drained(Frame):
    """No `Start` follows this."""


class CloseSession(Frame):
    session: str


HubFrame = Welcome | Refusal | Start | Stop | Stored | Drained | CloseSession


# Calls. A failure is `{"error": {"code", "message"}}`. All but `CallTool` are safe to send again.


class Call(Frame):
    task: str
    run: int


class GetHistory(Call):
    """Gives `list[Message]`: the conversation before this turn, oldest first, without file contents."""


class TakeInbox(Call):
    """Gives `list[mesh.Message]`: all that this turn has taken so far, in order."""


class GetPeers(Call):
    """Gives `list[str]`: the other members' names."""


class GetMeshHistory(Call):
    """Gives `mesh.History`."""

    before: str | None = None
    after: str | None = None
    limit: int = 50
    sender: str | None = None


class Tell(Call):
    """Sends a mesh message as the agent. Gives `mesh.Posted`."""

    message_id: str
    target: mesh.Target
    payload: mesh.Payload
    attachments: mesh.Attachments = ()
    reply_to: str | None = None
    queue: bool = False


class Ask(Tell):
    """Sends, then waits for the reply. Gives `mesh.Message`, or null after `wait` seconds: ask again."""

    wait: float = 20.0


class ListTools(Call):
    """Gives `tools.ToolList`."""


class CallTool(Call):
    """Gives `tools.ToolResult`."""

    name: str
    request: ToolRequest


AnyCall = GetHistory | TakeInbox | GetPeers | GetMeshHistory | Tell | Ask | ListTools | CallTool
