"""What a running turn asks of the hub, with `POST /v1/worker/call`.

Each call is safe to send again. A failure is `{"error": {"code", "message"}}`.
"""

from typing import Any

from meshgate.wire import a2a, mesh
from meshgate.wire.presets import Shape
from meshgate.wire.tools import ToolRequest, ToolResult
from meshgate.wire.worker import Caller, Frame


class Call(Frame):
    """A request from one run of a task. It is refused once that run is over."""

    task: str
    run: int


class GetInput(Call):
    """Gives `list[Part]`: the content of a message whose `Start` said `fetch`."""


class GetHistory(Call):
    """Gives `list[Message]`: the conversation before this turn, oldest first, without file contents."""


class TakeInbox(Call):
    """Gives `list[mesh.Message]`: all that this turn has taken so far, in order."""


class GetPeers(Call):
    """Gives `list[str]`: the other members' names."""


class GetProfiles(Call):
    """Gives `list[presets.Profile]`: what the agents and outbounds of the project do."""


class GetMeshHistory(Call):
    """Gives `mesh.History`."""

    before: str | None = None
    after: str | None = None
    limit: int = 50
    sender: str | None = None


class Tell(Call):
    """Sends a mesh message as the agent, and waits for no answer. Gives `mesh.Posted`."""

    message_id: str
    target: mesh.Target
    payload: mesh.Payload
    attachments: mesh.Attachments = ()
    reply_to: str | None = None
    queue: bool = False
    skill: str = ""


class ListTools(Call):
    """Gives `tools.ToolList`."""


class StartChild(Call):
    """Starts a child task, or finds the one that `key` started. Gives `ChildState`."""

    key: str  # its entry in the journal of this turn
    name: str  # of the callee, or of the tool
    parts: list[a2a.Part] = []
    skill: str = ""
    kept: bool = False  # in the one conversation that this conversation has with the callee
    reply_to: str = ""  # answers a question: the id of the child that asked it
    tool: ToolRequest | None = None  # for a remote skill, in place of the four above
    wait: float = 0.0  # as for `AwaitChild`, to save a round trip
    traceparent: str = ""


class AwaitChild(Call):
    """Waits for the child to end or ask, and lends it this turn's slot. Gives `ChildState`."""

    child: str
    after: int  # from the `ChildState` of the message whose outcome is wanted
    wait: float = 20.0  # seconds; then the answer has no `task`, and the turn asks again


class CancelChild(Call):
    """Gives null, also if the child has ended."""

    child: str


class ChildState(Shape):
    """What came of one message to a child. A replay gets the same, whatever the child did later."""

    id: str
    after: int
    task: a2a.Task | None = None  # once it has ended or asked; its artifacts are those since the message
    error: str = ""  # the code of a failure, such as `delivery_failed` from a plain member
    message: mesh.Message | None = None  # its result, with no content, if it is in a project's history
    tool: ToolResult | None = None


class GetJournal(Call):
    """Gives `Journal`: a page of this turn's steps and sleeps, in the order of their keys."""

    after: str = ""


class Journal(Shape):
    """A page of a turn's stored entries."""

    values: dict[str, Any]  # each `Step.value`, by its key
    more: bool = False


class AskQuestion(Call):
    """Stores a question, or finds the one that `key` stored. Gives `QuestionState`.

    One for the task's own caller is put to it when the turn sends `Suspend`.
    """

    key: str
    text: str
    to: list[str] = []
    timeout: float | None = None


class QuestionState(Shape):
    """Whether a question has been answered, and how."""

    id: str
    parts: list[a2a.Part] | None = None  # the answer, once there is one
    by: Caller | None = None
    timed_out: bool = False


AnyCall = (
    GetInput
    | GetHistory
    | TakeInbox
    | GetPeers
    | GetMeshHistory
    | Tell
    | ListTools
    | GetProfiles
    | StartChild
    | AwaitChild
    | CancelChild
    | GetJournal
    | AskQuestion
)
