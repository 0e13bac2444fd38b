"""A message that has been checked and is ready to store. The costly work is done here, outside the write."""

from typing import NamedTuple

from meshgate.errors import MessageRejected, PayloadTooLarge, UnknownReply
from meshgate.storage.rows import MessageId
from meshgate.storage.store import Need
from meshgate.wire import content, mesh, traceparent
from meshgate.wire.json import encode
from meshgate.wire.text import new_id, quoted

_ENVELOPE_BYTES = 1024  # more than the hub adds on the way to a recipient
_SURELY_FITS = mesh.MAX_FRAME_BYTES // 8  # characters, each of which takes up to six bytes in JSON


class Cause(NamedTuple):
    """What a message from an agent passes on to the task that it may become."""

    root: str = ""  # names the message or task that began it all
    chain: str = ""  # the sessions that wait for its answer
    alone: bool = False  # it must have a turn of its own
    traceparent: str = ""
    on_record: bool = False  # it only records a call between agents, and becomes no task


NO_CAUSE = Cause()


class Draft:
    """A checked message. Making one raises `Refused` if it breaks a rule."""

    __slots__ = ("cause", "reply_to", "search", "send", "size")

    def __init__(self, project: str, sender: str, send: mesh.Send, cause: Cause = NO_CAUSE):
        mesh.check_name("messageId", send.message_id, MessageRejected)
        if send.traceparent:
            cause = cause._replace(traceparent=traceparent.checked(send.traceparent))
        direct = send.target.type == "agent"
        if direct and mesh.check_name("member name", send.target.name, MessageRejected) == sender:
            raise MessageRejected("A member cannot send to itself. Name another member, or broadcast.")
        if send.queue and not direct:
            raise MessageRejected("Only a direct message can be queued.")
        if send.state and not (send.state.isidentifier() and len(send.state) <= 64):
            raise MessageRejected(f"{quoted(send.state)} is not the state of a task.")
        self.reply_to = 0
        if send.reply_to is not None:
            home, self.reply_to = mesh.parse_ref(send.reply_to, UnknownReply)
            if home != project:
                raise UnknownReply(f"replyTo {send.reply_to} is not in the project {project!r}.")
        text, _ = content.unpack(send.payload, send.attachments)
        self.send, self.cause = send, cause
        self.search = searchable(text)
        self.size = content.size(send.payload, send.attachments)
        may_overflow = send.attachments or send.skill or len(send.payload.data) > _SURELY_FITS
        if may_overflow and len(encode(send)) > mesh.MAX_FRAME_BYTES - _ENVELOPE_BYTES:
            raise PayloadTooLarge("With its escapes, the message would not fit in a frame. Use gzip+base64.")

    def repeats(self, earlier: mesh.Message) -> bool:
        """Whether it says the same to the same recipient."""
        send = self.send
        return (
            (send.target.type, send.reply_to, send.skill)
            == (earlier.target.type, earlier.reply_to, earlier.skill)
            and (send.target.type == "project" or send.target.name == earlier.target.name)
            and (send.payload, send.attachments) == (earlier.payload, earlier.attachments)
        )

    @property
    def need(self) -> Need:
        return MessageId, self.send.message_id


def compose(to: str | None, text: str, files: content.Files, reply_to: str | None = None) -> mesh.Send:
    target = mesh.Target("project") if to is None else mesh.Target("agent", to)
    return mesh.Send("", new_id(), target, *content.pack(text, files), reply_to)


def searchable(text: str) -> str:
    return text.casefold().replace("\0", " ")  # PostgreSQL's text holds no NUL
