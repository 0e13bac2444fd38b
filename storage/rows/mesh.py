"""Projects, their members and their messages."""

from operator import attrgetter

from msgspec import Raw

from meshgate.storage.tables import Row, table
from meshgate.wire.mesh import Outcome, Status


@table("project", "name", resident=True)
class Project(Row, frozen=True):
    name: str
    created: int
    sequence: int = 0
    labels: dict[str, str] = {}  # displayName, description and createdByCwd, where given


@table(
    "presence",
    "project name",
    resident=True,
    groups={"project": attrgetter("project"), "hub": attrgetter("hub"), "kind": attrgetter("kind")},
    order="id",
)
class Presence(Row, frozen=True):
    project: str
    name: str
    id: str
    hub: str = ""  # the hub that has its socket
    mailbox: bool = False
    kind: str = ""  # with no socket: which part of the hub answers for it
    holder: str = ""  # and on whose behalf
    credential: str = ""  # with which it joined, as `Principal.credential` gives it


@table("member", "project name")
class Member(Row, frozen=True):
    """A name that the project has seen."""

    project: str
    name: str
    mailbox: bool = False
    waiting: int = 0  # messages in its mailbox
    waiting_bytes: int = 0


@table("message", "project sequence", indexes=["project sender sequence"])
class Message(Row, frozen=True):
    project: str
    sequence: int
    sender: str
    size: int
    auto: bool
    state: str
    text: str  # in lower case, for searching
    body: Raw  # as protocol 3 has it
    credential: str = ""  # its sender's; empty for an agent's own


@table("message_id", "id")
class MessageId(Row, frozen=True):
    id: str
    project: str
    sequence: int
    first: int  # the key of its delivery


MARKS: dict[Status, str] = {
    "pending": "p",
    "queued": "q",
    "delivered": "d",
    "failed": "f",
    "disconnected": "x",
    "expired": "e",
}
UNANSWERED = MARKS["pending"] + MARKS["queued"]
_STATUSES = {mark: status for status, mark in MARKS.items()}


@table("delivery", "project first", resident="open", groups={"project": attrgetter("project")})
class Delivery(Row, frozen=True):
    """The recipients of a run of messages, and what became of each message for each.

    The message with the sequence `first + n` has the place n.
    """

    project: str
    first: int
    sender: str
    watcher: str  # the presence that is told the outcomes
    mail: bool  # one message, kept until it is acknowledged
    open: bool  # an outcome is pending
    ids: list[str]
    marks: dict[str, str]  # by recipient: one of MARKS for each place
    errors: dict[str, dict[int, str]] = {}  # by recipient and place
    watchers: dict[int, str] = {}  # by place: a presence that sent it again, and is told instead

    def outcomes(self, place: int) -> list[Outcome]:
        return [
            Outcome(name, _STATUSES[marks[place]], self.errors.get(name, {}).get(place))
            for name, marks in self.marks.items()
        ]


@table("mail", "project name sequence", indexes=["expires"])
class Mail(Row, frozen=True):
    project: str
    name: str
    sequence: int
    size: int
    expires: int
    cause: str = ""  # for the task that it may become
