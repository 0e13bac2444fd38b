"""The frames and HTTP bodies of mesh protocol 3, with our extensions."""

import re
from typing import Literal

import msgspec

from meshgate.errors import BadRequest, Refused
from meshgate.wire.text import quoted

PROTOCOL_VERSION = 3
FEATURES = ("mailbox", "auto", "batch")

MAX_CONTENT_BYTES = 4 << 20
MAX_FRAME_BYTES = 6 << 20
MAX_ATTACHMENTS = 8
MAX_ERROR_BYTES = 512
MAX_BATCH_FRAMES = 1000
HELLO_SECONDS = 5.0

Status = Literal["pending", "queued", "delivered", "failed", "disconnected", "expired"]
LeaveReason = Literal["connection_closed", "heartbeat_timeout", "hub_shutdown"]

_NAMES = {
    "project name": (re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"), "1 to 64 of A-Z a-z 0-9 . _ -"),
    "member name": (re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,31}"), "1 to 32 of A-Z a-z 0-9 . _ -"),
    "messageId": (re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}"), "1 to 128 of A-Z a-z 0-9 . _ - :"),
}
_REF = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]{0,63}):([1-9][0-9]{0,17})")


def check_name(
    kind: Literal["project name", "member name", "messageId"], name: str, refusal: type[Refused] = BadRequest
) -> str:
    pattern, rule = _NAMES[kind]
    if not pattern.fullmatch(name):
        raise refusal(f"{quoted(name)} is not a valid {kind}: use {rule}, starting with a letter or digit.")
    return name


def parse_ref(ref: str, refusal: type[Refused] = BadRequest) -> tuple[str, int]:
    found = _REF.fullmatch(ref)
    if not found:
        raise refusal(f"{quoted(ref)} is not a messageRef: write <project>:<sequence>, such as main:4.")
    return found[1], int(found[2])


class Shape(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Peer(Shape):
    name: str
    presence_id: str


class Target(Shape):
    type: Literal["agent", "project"]
    name: str = ""
    presence_id: str = ""


class Payload(Shape):
    encoding: str
    data: str
    uncompressed_bytes: int


class Attachment(Shape):
    name: str
    payload: Payload


Attachments = tuple[Attachment, ...]  # an empty list for each message would keep the garbage collector busy


class Message(Shape):
    message_id: str
    message_ref: str
    project: str
    sequence: int
    sender: Peer = msgspec.field(name="from")
    target: Target
    payload: Payload
    attachments: Attachments
    created_at: int
    reply_to: str | None = None
    auto: bool = False  # feature `auto`: an automatic reply
    state: str = ""  # feature `auto`: the state of the task that it reports
    skill: str = ""  # ours: the skill of the agent that is to take it
    credential: str = ""  # ours, in history: `token:<name>`, `admin` or `address:<address>`


class Project(Shape):
    name: str
    display_name: str | None = None
    description: str | None = None
    created_by_cwd: str | None = None
    created_at: int = 0


class Frame(Shape, tag_field="type"):
    pass


# From a client.


class Hello(Frame, tag="hello"):
    protocol_version: int
    project: str
    name: str
    features: list[str] = []


class Send(Frame, tag="message"):
    request_id: str
    message_id: str
    target: Target
    payload: Payload
    attachments: Attachments
    reply_to: str | None = None
    queue: bool = False  # feature `mailbox`
    auto: bool = False
    state: str = ""
    skill: str = ""
    traceparent: str = ""  # ours: the trace of the task that it may become


class Delivered(Frame, tag="delivered"):
    message_id: str


class DeliveryFailed(Frame, tag="delivery_failed"):
    message_id: str
    error: str


ClientFrame = Hello | Send | Delivered | DeliveryFailed


# From the hub.


class Claimed(Frame, tag="claimed"):
    protocol_version: int
    project: str
    me: Peer = msgspec.field(name="self")
    peers: list[Peer]
    features: list[str] | None = None


class PresenceJoined(Frame, tag="presence_joined"):
    peer: Peer


class PresenceLeft(Frame, tag="presence_left"):
    peer: Peer
    reason: str


class MessageRef(Shape):
    """The hub sends the whole `Message` back. Its sender knows all but this."""

    message_ref: str


class Accepted(Frame, tag="accepted"):
    request_id: str
    message: MessageRef
    recipients: list[str]


class Incoming(Frame, tag="message"):
    message: Message
    queued: bool = False  # feature `mailbox`: it is offered again until it is acknowledged


class Delivery(Frame, tag="delivery"):
    message_id: str
    to: str
    status: Status  # never `pending`
    error: str | None = None


class Error(Frame, tag="error"):
    code: str
    message: str
    request_id: str | None = None


HubFrame = Claimed | PresenceJoined | PresenceLeft | Accepted | Incoming | Delivery | Error


# Over HTTP.


class History(Shape):
    """`GET /v1/history?project=`. Ours also takes `q` (text to find) and `features=auto`."""

    messages: list[Message]


class Roster(Shape):
    """`GET /v1/peers?project=`."""

    peers: list[Peer]
    mailboxes: dict[str, int]  # how many messages wait for each name that has any


class Post(Shape, forbid_unknown_fields=True):
    """`POST /v1/messages`: a message from someone with no socket. Without `to`, a broadcast."""

    project: str
    sender: str = msgspec.field(name="from")
    text: str
    to: str | None = None
    attachments: Attachments = ()
    reply_to: str | None = None
    message_id: str | None = None
    skill: str = ""
    queue: bool = False


class Posted(Shape):
    message: Message
    recipients: list[str]


class Outcome(Shape):
    to: str
    status: Status
    error: str | None = None


class Outcomes(Shape):
    """`GET /v1/outcomes?ref=`."""

    message_ref: str
    message_id: str
    outcomes: list[Outcome]
