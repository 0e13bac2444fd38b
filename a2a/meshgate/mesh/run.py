"""A run: messages in a row from one sender to the same recipients, which share one delivery."""

import msgspec
from msgspec.structs import replace

from meshgate.errors import RecipientNotPresent, UnknownReply
from meshgate.mesh import mailboxes, projects, tied_names
from meshgate.mesh.draft import Draft
from meshgate.storage.rows import MARKS, Delivery, Member, Message, MessageId, Presence
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.json import encode

ABSENT = "absent"  # the presenceId of a recipient that had none
MAX_MESSAGES = 64  # each answer rewrites the delivery, which has all their ids


def peer(presence: Presence) -> mesh.Peer:
    return mesh.Peer(presence.name, presence.id)


class MessageRun:
    """A run that is being stored. Making one, and `add`, raise `Refused` before they change anything."""

    def __init__(self, tx: Tx, sender: Presence, opening: Draft) -> None:
        self.sender, self.opening = sender, opening
        self._tx, self._project = tx, projects.need(tx.live, sender.project)
        if sender.kind:  # an agent may send without having joined
            tied_names.check(tx.live, sender.name, sender.credential)
        self._target, self.present, self.mail = _recipients(tx, sender, opening)
        self.recipients = [self._target.name] if self._target.name else [one.name for one in self.present]
        self.answered_here = bool(self._target.name and self.present and self.present[0].kind)
        self.first = self._project.sequence + 1
        self.now = tx.now()
        self.ids: list[str] = []
        self.messages: list[Message] = []
        self._from = peer(sender)

    def takes(self, draft: Draft) -> bool:
        """Mail is always alone, because each has its own place in a mailbox and its own end."""
        ours, theirs = self.opening.send, draft.send
        return (
            theirs.target == ours.target
            and theirs.traceparent == ours.traceparent
            and not (ours.queue or ours.auto or theirs.queue or theirs.auto)
            and len(self.ids) < MAX_MESSAGES
        )

    def add(self, draft: Draft) -> Message:
        send, project, sequence = draft.send, self._project.name, self.first + len(self.ids)
        if draft.reply_to >= sequence:
            raise UnknownReply(f"replyTo {send.reply_to} is not in the history of {project!r}.")
        body = mesh.Message(
            send.message_id,
            f"{project}:{sequence}",
            project,
            sequence,
            self._from,
            self._target,
            send.payload,
            send.attachments,
            self.now // 1000,
            send.reply_to,
            skill=send.skill,
        )
        stored = msgspec.Raw(encode(body))
        message = Message(
            project,
            sequence,
            self.sender.name,
            draft.size,
            send.auto,
            send.state,
            draft.search,
            stored,
            self.sender.credential,
        )
        self._tx.put(MessageId(send.message_id, project, sequence, self.first))
        self.ids.append(send.message_id)
        self.messages.append(self._tx.put(message))
        return message

    def close(self) -> Delivery:
        status: mesh.Status = "pending" if self.present else "queued" if self.mail else "disconnected"
        marks = dict.fromkeys(self.recipients, MARKS[status] * len(self.ids))
        self._tx.put(replace(self._project, sequence=self.first + len(self.ids) - 1))
        me = self.sender
        return self._tx.put(
            Delivery(me.project, self.first, me.name, me.id, self.mail, bool(self.present), self.ids, marks)
        )


def _recipients(tx: Tx, sender: Presence, draft: Draft) -> tuple[mesh.Target, list[Presence], bool]:
    """The target as stored, those present who get the message, and whether it is mail."""
    send, name = draft.send, draft.send.target.name
    if send.target.type == "project":
        roster = tx.live.group(Presence, "project", sender.project)
        return mesh.Target("project"), [one for one in roster if one.name != sender.name], False
    recipient = tx.get(Presence, (sender.project, name))
    mail = False
    if recipient and recipient.kind:
        pass  # it takes the message in this very commit
    elif send.queue:
        mail = bool(mailboxes.need(tx, sender.project, name, draft.size))
    elif send.auto and (member := tx.get(Member, (sender.project, name))):
        mail = member.mailbox and mailboxes.has_room(member, draft.size)
    if recipient:
        return mesh.Target("agent", name, recipient.id), [recipient], mail
    if mail or (send.auto and sender.kind):  # an agent's answer is kept in history at least
        return mesh.Target("agent", name, ABSENT), [], mail
    raise RecipientNotPresent(f"{name!r} is not present in the project {sender.project!r}.")
