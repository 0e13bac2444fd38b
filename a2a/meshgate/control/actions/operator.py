"""The operator on the mesh: one presence with no socket, which lasts while a panel is open on any hub."""

from collections.abc import Iterator
from contextlib import contextmanager

from meshgate.control.actions.base import Action, Answer, Context, Text
from meshgate.control.core import Core
from meshgate.errors import (
    Conflict,
    MessageRejected,
    NotFound,
    RecipientNotPresent,
    Refused,
    Unavailable,
    UnknownReply,
)
from meshgate.mesh import projects
from meshgate.mesh.draft import Cause, Draft, compose
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Presence, Setting
from meshgate.storage.store import Job
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.text import new_id, now_us, quoted

KIND = "operator"
LEASE_SECONDS = 180  # a browser wakes a hidden tab once a minute

_SEEN = "operator_seen"


class OperatorInbox:
    """What the operator is sent is in the history, and the panel shows that with its outcomes."""

    def check_room(self, tx: Tx, me: Presence, sender: Presence) -> None:
        pass

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, cause: Cause) -> None:
        pass

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        pass


def presence(live: Memory) -> Presence | None:
    return live.first(Presence, "kind", KIND)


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


@contextmanager
def _blaming(field: str, kind: type[Refused] = Refused) -> Iterator[None]:
    """The mesh's refusals name no field, and a form needs one."""
    try:
        yield
    except kind as refusal:
        if not isinstance(refusal, Unavailable):
            refusal.field = refusal.field or field
        raise


class CreateProject(Action):
    name: str
    description: Text | None = None

    def run(self, context: Context) -> Answer:
        wanted = mesh.Project(self.name, description=self.description)
        with _blaming("name"):
            context.write(lambda tx: projects.create(tx, wanted), self.name)
        return {"message": f"Created the project {self.name}.", "id": self.name}


class DeleteProject(Action):
    name: str

    def run(self, context: Context) -> Answer:
        def write(tx: Tx) -> None:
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
            if earlier := presence(tx.live):
                exchange.leave(tx, earlier)
            # Passing, so that mail which waits for a member of this name goes on waiting.
            exchange.join(tx, Presence(self.project, self.name, new_id(), hub, kind=KIND), passing=True)
            _renew(tx)

        with _blaming("name"):
            mesh.check_name("member name", self.name)
            context.write(write, f"{self.project}/{self.name}")
        return {"message": f"Joined {self.project} as {self.name}.", "id": self.project}


class Leave(Action):
    def run(self, context: Context) -> Answer:
        me = _joined(context.core.store.live)
        context.write(lambda tx: context.core.mesh.exchange.leave(tx, me), f"{me.project}/{me.name}")
        return {"message": f"Left {me.project}."}


class Send(Action):
    project: str
    text: str
    to: str = ""
    reply_to: str | None = None
    attachments: mesh.Attachments = ()

    def run(self, context: Context) -> Answer:
        core = context.core
        me = _joined(core.store.live)
        with _blaming("to", RecipientNotPresent), _blaming("replyTo", UnknownReply):
            draft = self._draft(me, core.store.live)

            def write(tx: Tx) -> mesh.Posted:
                if presence(tx.live) != me or me.project != self.project:
                    raise Conflict(f"You are no longer in the project {quoted(self.project)}. Join it again.")
                return core.mesh.post_as(tx, me, draft)

            posted = core.store.write(write, [draft.need])
        told = self.to or ("everyone" if posted.recipients else "the history alone: nobody else is here")
        return {"message": f"Sent {posted.message.message_ref} to {told}."}

    def _draft(self, me: Presence, live: Memory) -> Draft:
        with _blaming("to"):
            if self.to and mesh.check_name("member name", self.to) == me.name:
                raise MessageRejected("That is your own name. Name another member, or nobody.")
        with _blaming("text"):
            send = compose(self.to or None, self.text, [], self.reply_to)
        send.attachments = self.attachments
        send.queue = bool(self.to) and live.get(Presence, (me.project, self.to)) is None
        with _blaming("attachments"), _blaming("replyTo", UnknownReply):
            return Draft(me.project, me.name, send)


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
    "mesh.send": Send,
}
