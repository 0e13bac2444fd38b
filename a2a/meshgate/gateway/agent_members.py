"""Agents as mesh members. A message becomes a task, and its result a reply."""

from contextlib import suppress

from msgspec.structs import replace

from meshgate.errors import MessageRejected, Refused
from meshgate.gateway import conversion
from meshgate.gateway.access.principal import MESH
from meshgate.gateway.catalog import presets
from meshgate.gateway.tasks import event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle, session_id
from meshgate.mesh.draft import Draft, compose
from meshgate.mesh.exchange import Exchange, opened
from meshgate.storage import notices
from meshgate.storage.rows import (
    AwaitedReply,
    Event,
    Message,
    Outbound,
    Presence,
    PresetRow,
    Project,
    Task,
    Worker,
)
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, content, mesh, states
from meshgate.wire.text import new_id
from meshgate.wire.worker import NO_REPLY

KIND = "agent"
MAX_BACKLOG = 10_000


def server_id(name: str) -> str:
    """What stands for an inbound's id in the tasks of this member."""
    return f"mesh:{name}"


class AgentMembers:
    def __init__(self, exchange: Exchange, lifecycle: Lifecycle) -> None:
        self._exchange, self._lifecycle = exchange, lifecycle

    def arrange(self, tx: Tx) -> None:
        """Makes present just those agents and outbounds that have a project, and are on offer."""
        offered = [tx.need(PresetRow, name).spec for one in tx.live.all(Worker) for name in one.slots]
        wanted = {one.name: (one.project, one.name) for one in offered if one.project}
        remote = [one for one in tx.live.all(Outbound) if one.enabled and one.project]
        wanted |= {presets.of_outbound(one): (one.project, one.name) for one in remote}
        for me in list(tx.live.group(Presence, "kind", KIND)):
            if wanted.get(me.holder) != (me.project, me.name):
                if me.holder not in wanted and presets.resolve(tx.live, me.holder)[0] == "remote":
                    self._abandon(tx, me.holder)
                self._exchange.leave(tx, me)
        for preset, (project, name) in wanted.items():
            if not tx.get(Project, project):
                tx.put(Project(project, tx.now()))
            if not tx.get(Presence, (project, name)):
                self._exchange.join(tx, Presence(project, name, new_id(), "", True, KIND, preset))

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, chain: str, alone: bool) -> None:
        if message.target.type == "project" and presets.resolve(tx.live, me.holder)[0] == "remote":
            return  # only what is addressed to a remote agent leaves the hub
        awaited = tx.get(AwaitedReply, mesh.parse_ref(message.reply_to)) if message.reply_to else None
        task = tx.get(Task, awaited.task) if awaited else None
        if not (awaited and task and task.preset == me.holder and message.target.type == "agent"):
            task = None
        elif awaited.kind == "ask":
            if task.active and not awaited.answer:
                tx.put(replace(awaited, answer=message.sequence))
                tx.notify(notices.Woken(task.id))
                return
            if message.auto:  # too late: it must not begin a turn that asks again
                return
            task = None
        if len(tx.live.group(Task, "inbound", server_id(me.name))) >= MAX_BACKLOG:
            raise MessageRejected(f"{me.name!r} has {MAX_BACKLOG:,} messages waiting already")
        if task and task.state in states.INTERRUPTED:
            alone = True
        else:
            task = self._new_task(tx, me, message)
        task = replace(
            task, sender=message.sender.name, mesh_sequence=message.sequence, chain=chain, alone=alone
        )
        self._lifecycle.submit(tx, task, _as_a2a(message))

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        _give_up(tx, me.project, sequence, why)

    def take_inbox(self, tx: Tx, running: Task) -> list[mesh.Message]:
        """Merges the waiting messages into a running turn. Returns all that it has taken."""
        if running.origin == "mesh":
            taken = 0
            for task in list(tx.live.group(Task, "session", running.session)):
                if task.phase == "held" and not task.alone and taken < 4 * mesh.MAX_CONTENT_BYTES:
                    self._lifecycle.set_status(
                        tx, task, states.WORKING, phase="merged", merged_into=running.id, run=1
                    )
                    taken += tx.need(Event, (task.id, task.input)).size
        merged = tx.live.group(Task, "merged_into", running.id)
        return [
            opened(row) for task in merged if (row := tx.get(Message, (task.project, task.mesh_sequence)))
        ]

    def _abandon(self, tx: Tx, preset: str) -> None:
        """Fails the tasks of an outbound that has left. The last goes first, so that none is started."""
        for task in reversed([task for task in tx.live.all(Task) if task.preset == preset]):
            self._lifecycle.fail(
                tx, tx.need(Task, task.id), "executor", "The remote agent has left the project."
            )

    def _new_task(self, tx: Tx, me: Presence, message: mesh.Message) -> Task:
        (executor, preset), now, server = presets.resolve(tx.live, me.holder), tx.now(), server_id(me.name)
        # A remote agent keeps a conversation with each member, as it would with each caller.
        context = f"{me.project}/{message.sender.name}" if executor == "remote" else me.project
        return Task(
            new_id(),
            server,
            MESH,
            context,
            preset.name,
            now,
            now,
            origin="mesh",
            executor=executor,
            skill=preset.skill_ids[0],
            session="" if preset.isolated else session_id(server, MESH, context),
            project=me.project,
        )

    def reply(self, tx: Tx, task: Task, closing: list[a2a.Part]) -> None:
        """Answers the message that began a settled turn, and those that the turn took from its inbox."""
        if task.origin != "mesh" or task.merged_into:
            return
        output = (
            event_log.fold(tx.find(Event, task=task.id, seq__gt=task.input, order="seq")).task().artifacts
            or ()
        )
        parts = [] if task.state in states.UNSUCCESSFUL else [part for one in output for part in one.parts]
        self._reply(tx, task, task, [*parts, *closing])
        for merged in list(tx.live.group(Task, "merged_into", task.id)):
            self._reply(tx, merged, task, [*parts, *closing])
            state = task.state if task.state in states.UNSUCCESSFUL else states.COMPLETED
            self._lifecycle.settle(tx, merged, state, error=task.error)

    def _reply(self, tx: Tx, asked: Task, result: Task, parts: list[a2a.Part]) -> None:
        project, name = asked.project, asked.inbound.partition(":")[2]
        message = tx.get(Message, (project, asked.mesh_sequence))
        if message is None or message.auto:
            return
        text, files = conversion.to_mesh(parts)
        if not text.strip():
            if result.state == states.COMPLETED:
                self._leave_unanswered(tx, message, f"{name!r} took the message, and the {NO_REPLY}.")
                return
            text = f"The task is {states.plain(result.state)}."
        present = tx.get(Presence, (project, name))
        me = present if present and present.kind == KIND else Presence(project, name, new_id(), kind=KIND)
        try:
            draft = _automatic(me, message, text, files, result.state)
        except Refused as refusal:
            why = f"The result of task {result.id} does not fit in a mesh message. {refusal}"
            draft = _automatic(me, message, why, [], states.FAILED)
        with suppress(Refused):
            sent, _ = self._exchange.post(tx, me, draft)
            if result.state in states.INTERRUPTED:
                tx.put(AwaitedReply(project, sent.sequence, result.id, "question"))

    def _leave_unanswered(self, tx: Tx, message: Message, why: str) -> None:
        """Tells the turn or the bridge that may be waiting."""
        _give_up(tx, message.project, message.sequence, why)
        asker = tx.get(Presence, (message.project, message.sender))
        if asker and asker.kind not in ("", KIND):
            tx.later(self._exchange.answerers[asker.kind].undelivered, asker, message.sequence, why)


def _automatic(me: Presence, asked: Message, text: str, files: content.Files, state: str) -> Draft:
    send = compose(asked.sender, text, files, f"{asked.project}:{asked.sequence}")
    send.auto, send.state = True, state
    return Draft(me.project, me.name, send)


def _give_up(tx: Tx, project: str, sequence: int, why: str) -> None:
    """Tells a turn that waits for the answer to this message that none will come."""
    awaited = tx.get(AwaitedReply, (project, sequence))
    if awaited and awaited.kind == "ask" and not awaited.answer:
        tx.put(replace(awaited, error=why.replace("\0", " ")))
        tx.notify(notices.Woken(awaited.task))


def _as_a2a(message: mesh.Message) -> a2a.Message:
    origin = {
        "project": message.project,
        "from": message.sender.name,
        "ref": message.message_ref,
        "broadcast": message.target.type == "project",
        "createdAt": message.created_at,
    }
    if message.reply_to:
        origin["replyTo"] = message.reply_to
    return a2a.Message(message.message_id, "ROLE_USER", conversion.to_parts(message), metadata=origin)
