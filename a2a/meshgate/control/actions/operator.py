"""The operator on the mesh: one presence with no socket, which lasts while a panel is open on any hub."""

from functools import partial

from meshgate.control.actions.base import Action, Answer, Context, Line, Text, blaming
from meshgate.control.core import Core
from meshgate.errors import Conflict, MessageRejected, NameInUse, NotFound, RecipientNotPresent, UnknownReply
from meshgate.gateway.access.principal import ADMIN
from meshgate.mesh import projects
from meshgate.mesh.draft import Cause, Draft, compose
from meshgate.mesh.exchange import opened
from meshgate.storage.backends.connection import Connection
from meshgate.storage.memory import Memory
from meshgate.storage.rows import AwaitedReply, Member, Message, MessageId, Presence, Project, Setting, Task
from meshgate.storage.store import Job
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh, states
from meshgate.wire.text import new_id, now_us, quoted

KIND = "operator"
LEASE_SECONDS = 180  # a browser wakes a hidden tab once a minute
SIGNED_OUT_SECONDS = 10  # what is left of the lease at a sign-out, for another panel to renew
MAX_UNREAD = 50

_SEEN = "operator_seen"
_UNREAD = "operator_unread"  # the refs of direct messages that no panel has shown, with spaces between
_OWN_NAME = "operator_name "  # begins the name of a Setting for each project/name that the operator has used


class OperatorInbox:
    """What the operator is sent is in the history, so only which of it is unread needs keeping."""

    def check_room(self, tx: Tx, me: Presence, sender: Presence) -> None:
        pass

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, cause: Cause) -> None:
        if message.target.type == "agent":
            tx.put(Setting(_UNREAD, " ".join([*unread(tx.live), message.message_ref][-MAX_UNREAD:])))

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        pass


def presence(live: Memory) -> Presence | None:
    return live.first(Presence, "kind", KIND)


def unread(live: Memory) -> list[str]:
    refs = row.value.split() if (row := live.get(Setting, _UNREAD)) else []
    return [ref for ref in refs if live.get(Project, mesh.parse_ref(ref)[0])]


def sign_out(tx: Tx) -> None:
    """Unless another panel is open, the presence ends soon, and its mail then waits."""
    tx.put(Setting(_SEEN, str(tx.now() - (LEASE_SECONDS - SIGNED_OUT_SECONDS) * 1_000_000)))


def stay(core: Core) -> None:
    """A panel is open. It does not wait for the write, so that pages show while storage is down."""
    if presence(core.store.live) and _unseen(core.store.live) > LEASE_SECONDS / 6:
        core.store.submit(Job(_renew, lambda _: None, lambda _: None, ()))


def _renew(tx: Tx) -> None:
    tx.put(Setting(_SEEN, str(tx.now())))


def _unseen(live: Memory) -> float:
    seen = live.get(Setting, _SEEN)
    return (now_us() - int(seen.value if seen else 0)) / 1e6


def _abandoned(live: Memory) -> Presence | None:
    return presence(live) if _unseen(live) > LEASE_SECONDS else None


def drop_if_abandoned(core: Core) -> None:
    def drop(tx: Tx) -> None:
        if me := _abandoned(tx.live):
            core.mesh.exchange.leave(tx, me, "heartbeat_timeout")

    if _abandoned(core.store.live):
        core.store.write(drop)


class CreateProject(Action):
    name: str
    description: Text | None = None

    def run(self, context: Context) -> Answer:
        wanted = mesh.Project(self.name, description=self.description)
        with blaming("name"):
            context.write(lambda tx: projects.create(tx, wanted), self.name)
        return {"message": f"Created the project {self.name}.", "id": self.name}


class DeleteProject(Action):
    name: Line
    waiting: int | None = None  # how much mail the operator was told would go with it

    def run(self, context: Context) -> Answer:
        def write(tx: Tx) -> None:
            waiting = sum(one.waiting for one in tx.find(Member, project=self.name, waiting__gt=0))
            if self.waiting is not None and waiting > self.waiting:
                raise Conflict("More mail waits in the project than you were shown. Look again.")
            if not context.core.mesh.exchange.delete_project(tx, self.name):
                raise NotFound(f"There is no project {quoted(self.name)}.")

        context.write(write, self.name)
        return {"message": f"Deleted the project {self.name}."}


class Join(Action):
    project: str
    name: str

    def run(self, context: Context) -> Answer:
        core, exchange = context.core, context.core.mesh.exchange
        hub = "" if core.store.bus.shared else core.cluster.id  # it outlives any one of several hubs

        def write(tx: Tx) -> None:
            exchange.check_free(tx, self.project, self.name)
            own, known = f"{_OWN_NAME}{self.project}/{self.name}", tx.get(Member, (self.project, self.name))
            if known and (known.mailbox or known.waiting) and not tx.get(Setting, own):
                raise NameInUse(
                    f"{self.name!r} is a member who is away, and has a mailbox. Choose another name."
                )
            if earlier := presence(tx.live):
                exchange.leave(tx, earlier)
            tx.put(Setting(own, ""))
            exchange.join(
                tx,
                Presence(self.project, self.name, new_id(), hub, mailbox=True, kind=KIND, credential=ADMIN),
            )
            _renew(tx)

        with blaming("name"):
            mesh.check_name("member name", self.name)
            context.write(write, f"{self.project}/{self.name}")
        return {"message": f"Joined {self.project} as {self.name}.", "id": self.project}


class Leave(Action):
    project: str = ""  # the one that was shown

    def run(self, context: Context) -> Answer:
        me = _joined(context.core.store.live)
        if self.project not in ("", me.project):
            raise Conflict(f"You are no longer in the project {quoted(self.project)}.")
        context.write(lambda tx: context.core.mesh.exchange.leave(tx, me), f"{me.project}/{me.name}")
        return {"message": f"Left {me.project}."}


class MarkRead(Action):
    refs: list[str]

    def run(self, context: Context) -> Answer:
        def write(tx: Tx) -> None:
            tx.put(Setting(_UNREAD, " ".join(ref for ref in unread(tx.live) if ref not in self.refs)))

        context.core.store.write(write)
        return {"message": "Marked as read."}


class Send(Action):
    project: str
    text: str
    to: str = ""
    reply_to: str | None = None
    attachments: mesh.Attachments = ()

    def run(self, context: Context) -> Answer:
        core = context.core
        me = _joined(core.store.live)
        with blaming("to", RecipientNotPresent), blaming("replyTo", UnknownReply):
            draft = self._draft(me, context)

            def write(tx: Tx) -> mesh.Posted:
                if presence(tx.live) != me or me.project != self.project:
                    raise Conflict(f"You are no longer in the project {quoted(self.project)}. Join it again.")
                return core.mesh.post_as(tx, me, draft)

            posted = core.store.write(write, [draft.need])
        ref = posted.message.message_ref
        if not posted.recipients:
            return {"message": f"Sent {ref} to the history alone: nobody else is here."}
        answering = f" It answers {posted.message.reply_to}." if posted.message.reply_to else ""
        return {"message": f"Sent {ref} to {self.to or 'everyone'}.{answering}"}

    def _draft(self, me: Presence, context: Context) -> Draft:
        live, message_id = context.core.store.live, context.key or new_id()
        with blaming("to"):
            if self.to and mesh.check_name("member name", self.to) == me.name:
                raise MessageRejected("That is your own name. Name another member, or nobody.")
        with blaming("text"):
            send = compose(self.to or None, self.text, [], self.reply_to or None)
        send.reply_to = send.reply_to or context.core.store.scan(
            partial(_open_question, me, self.to, message_id)
        )
        send.message_id, send.attachments = message_id, self.attachments
        send.queue = bool(self.to) and live.get(Presence, (me.project, self.to)) is None
        with blaming("attachments"), blaming("replyTo", UnknownReply):
            return Draft(me.project, me.name, send)


def _open_question(me: Presence, asker: str, message_id: str, db: Connection) -> str | None:
    """The ref of the latest question that `asker` has put to the operator, and that still waits.

    A message that is sent again answers what it answered the first time.
    """
    if sent := db.get(MessageId, message_id):
        first = db.get(Message, (sent.project, sent.sequence))
        return opened(first).reply_to if first else None
    latest = db.columns(
        Message, "sequence state", project=me.project, sender=asker, order="-sequence", limit=200
    )
    for sequence in (sequence for sequence, state in latest if state in states.INTERRUPTED):
        awaited = db.get(AwaitedReply, (me.project, sequence))
        task = db.get(Task, awaited.task) if awaited else None
        if task and task.state in states.INTERRUPTED and task.sender == me.name:
            return f"{me.project}:{sequence}"
    return None


def _joined(live: Memory) -> Presence:
    me = presence(live)
    if me is None:
        raise Conflict("You are not on the mesh. Join a project first.")
    return me


ACTIONS: dict[str, type[Action]] = {
    "project.create": CreateProject,
    "project.delete": DeleteProject,
    "mesh.join": Join,
    "mesh.leave": Leave,
    "mesh.read": MarkRead,
    "mesh.send": Send,
}
