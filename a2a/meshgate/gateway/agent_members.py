"""Agents as mesh members: a message to one becomes a task, and the task's result a reply."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from meshgate.errors import MessageRejected, RateLimited, Refused
from meshgate.gateway import shared_inputs, traces
from meshgate.gateway.access.principal import MESH
from meshgate.gateway.catalog import presets
from meshgate.gateway.catalog.presets import AGENT as KIND
from meshgate.gateway.executors.members import MemberExecutor, as_agent
from meshgate.gateway.tasks import event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle, conversation_id, session_of
from meshgate.gateway.tasks.queues import Share
from meshgate.gateway.workflows import counts
from meshgate.mesh.draft import Cause, Draft, compose
from meshgate.mesh.exchange import Exchange, opened
from meshgate.storage.rows import (
    AwaitedReply,
    Event,
    Message,
    Outbound,
    Presence,
    PresetRow,
    Project,
    Task,
    Token,
    Worker,
)
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, conversion, mesh, states
from meshgate.wire.checks import named_skill
from meshgate.wire.text import new_id
from meshgate.wire.worker import NO_REPLY, Details

__all__ = ["KIND", "AgentMembers", "server_id"]


def server_id(name: str) -> str:
    """What stands for an inbound's id in the tasks of this member."""
    return f"mesh:{name}"


class AgentMembers:
    def __init__(self, exchange: Exchange, lifecycle: Lifecycle, on_members: MemberExecutor) -> None:
        self._exchange, self._lifecycle, self._on_members = exchange, lifecycle, on_members

    def arrange(self, tx: Tx) -> None:
        """Makes present just those agents and outbounds that have a project, and are on offer."""
        offered = [tx.need(PresetRow, name).spec for one in tx.live.all(Worker) for name in one.slots]
        wanted = {one.name: (one.project, one.name) for one in offered if one.project}
        remote = [one for one in tx.live.all(Outbound) if one.enabled and one.project]
        wanted |= {presets.of_outbound(one): (one.project, one.name) for one in remote}
        for me in list(tx.live.group(Presence, "kind", KIND)):
            if wanted.get(me.holder) != (me.project, me.name):
                if me.holder not in wanted and presets.resolve(tx.live, me.holder)[0] == "remote":
                    self._abandon(tx, me)
                self._exchange.leave(tx, me)
        for preset, (project, name) in wanted.items():
            if not tx.get(Project, project):
                tx.put(Project(project, tx.now()))
            if not tx.get(Presence, (project, name)) and not tx.live.first(Token, "member", name):
                self._exchange.join(tx, Presence(project, name, new_id(), "", True, KIND, preset))

    def _abandon(self, tx: Tx, me: Presence) -> None:
        tasks = [
            task.id for task in tx.live.group(Task, "inbound", server_id(me.name)) if task.preset == me.holder
        ]
        for task_id in tasks:
            self._lifecycle.fail(
                tx, tx.need(Task, task_id), "executor", "The remote agent has left the project."
            )

    def check_room(self, tx: Tx, me: Presence, sender: Presence) -> None:
        try:
            self._lifecycle.queues.check_room(
                Share(server_id(me.name), MESH, _caller(me, sender.name), me.holder)
            )
        except RateLimited as full:
            full.code = MessageRejected.code  # protocol 3 has no code for it
            raise

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, cause: Cause) -> None:
        executor, preset = presets.resolve(tx.live, me.holder)
        if message.target.type == "project":
            if executor == "remote" or not preset.takes_broadcasts:
                return  # only what is addressed to a remote agent leaves the hub
            self.check_room(tx, me, Presence(me.project, message.sender.name, ""))
        awaited = tx.get(AwaitedReply, mesh.parse_ref(message.reply_to)) if message.reply_to else None
        task = tx.get(Task, awaited.task) if awaited and message.target.type == "agent" else None
        if cause.on_record or (
            task and awaited and awaited.kind == "ask" and self._takes(tx, me, task, message)
        ):
            return
        asked = a2a.Message(
            message.message_id,
            "ROLE_USER",
            shared_inputs.parts_to_store(message),
            metadata=_metadata(message),
        )
        skill = named_skill(asked, preset) if executor == "worker" else ""
        if cause.root:
            self._count_turn(tx, me, cause.root)
        answers = bool(
            task and task.origin == "mesh" and task.preset == me.holder and task.state in states.INTERRUPTED
        )
        task = task if task and answers else self._new_task(tx, me, message.sender.name)
        task = replace(
            task,
            skill=skill or task.skill,
            sender=message.sender.name,
            caller=_caller(me, message.sender.name),
            caller_name=message.sender.name,
            mesh_sequence=message.sequence,
            shared_input=message.sequence if shared_inputs.is_shared(message) else task.shared_input,
            cause=cause.root or f"{message.message_ref} {message.created_at}",
            chain=cause.chain,
            alone=cause.alone or answers or bool(skill),
        )
        self._lifecycle.submit(
            tx, task, asked, Details(traceparent=cause.traceparent) if cause.traceparent else None
        )

    def _takes(self, tx: Tx, me: Presence, child: Task, message: mesh.Message) -> bool:
        """Whether a member's reply was the answer to a child, or an automatic one that came too late."""
        if child.phase == "running" and child.executor == "member" and child.sender == me.name:
            self._on_members.finish(tx, child, message)
            return True
        return message.auto

    def _count_turn(self, tx: Tx, me: Presence, root: str) -> None:
        """Past the bound, whoever sent the first message is told, once."""
        try:
            counts.add_turn(tx, root)
        except counts.Runaway as runaway:
            ref = root.partition(" ")[0]
            if runaway.first and ":" in ref and (first := tx.get(Message, mesh.parse_ref(ref))):
                notice = [a2a.Part(str(runaway))]
                self._post(
                    tx, me.project, me.name, first.sender, notice, Cause(on_record=True), first, states.FAILED
                )
            raise

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        awaited = tx.get(AwaitedReply, (me.project, sequence))
        child = tx.live.get(Task, awaited.task) if awaited and awaited.kind == "ask" else None
        if child and child.executor == "member" and child.mesh_sequence == sequence:
            self._lifecycle.fail(tx, child, "delivery_failed", why)

    def take_inbox(self, tx: Tx, running: Task) -> list[mesh.Message]:
        """Merges the waiting messages into a running turn. Returns all that it has taken."""
        taken = 0
        for task in list(tx.live.group(Task, "session", running.session)) if running.origin == "mesh" else ():
            if (
                task.phase == "held"
                and not (task.alone or task.resumed)
                and taken < 4 * mesh.MAX_CONTENT_BYTES
            ):
                self._lifecycle.set_status(
                    tx, task, states.WORKING, phase="merged", merged_into=running.id, run=1
                )
                taken += mesh.MAX_CONTENT_BYTES if task.shared_input else task.input_size
        merged = tx.live.group(Task, "merged_into", running.id)
        return [
            opened(row) for task in merged if (row := tx.get(Message, (task.project, task.mesh_sequence)))
        ]

    def _new_task(self, tx: Tx, me: Presence, sender: str) -> Task:
        (executor, preset), now = presets.resolve(tx.live, me.holder), tx.now()
        own = executor == "remote" or preset.isolated  # each member has its own conversation with these
        context = f"{me.project}/{sender}" if own else me.project
        task = Task(
            new_id(), server_id(me.name), MESH, context, me.holder, now, now, origin="mesh", executor=executor
        )
        task = replace(task, skill=preset.skill_ids[0], project=me.project, readable=me.project)
        if preset.isolated:
            return task
        task = replace(task, session=conversation_id(tx.live, task))
        known = session_of(tx, task)
        return replace(task, session=known.id) if known else task

    def record_call(self, tx: Tx, child: Task, message: a2a.Message) -> tuple[Task, a2a.Message]:
        """Puts a call between agents into their project's history, as the mesh message that it is."""
        sent = self._post(
            tx, child.project, child.sender, _name(tx, child), message.parts, Cause(on_record=True)
        )
        if sent is None:
            return replace(child, mesh_sequence=0), message
        metadata = _metadata(opened(sent)) | (message.metadata or {})
        return replace(child, mesh_sequence=sent.sequence), replace(message, metadata=metadata)

    def reply(self, tx: Tx, task: Task, closing: list[a2a.Part]) -> None:
        """Answers the message that began a settled turn, and those that the turn took from its inbox."""
        if task.merged_into or not (task.origin == "mesh" or (task.recorded and task.executor != "member")):
            return
        output = (
            event_log.fold(tx.find(Event, task=task.id, seq__gt=task.heard, order="seq")).task().artifacts
        )
        parts = (
            [] if task.state in states.UNSUCCESSFUL else [part for one in output or () for part in one.parts]
        )
        self._reply(tx, task, task, [*parts, *closing])
        for merged in list(tx.live.group(Task, "merged_into", task.id)):
            self._reply(tx, merged, task, [*parts, *closing])
            state = task.state if task.state in states.UNSUCCESSFUL else states.COMPLETED
            self._lifecycle.settle(tx, merged, state, error=task.error)

    def _reply(self, tx: Tx, asked: Task, result: Task, parts: list[a2a.Part]) -> None:
        message, name = tx.get(Message, (asked.project, asked.mesh_sequence)), _name(tx, asked)
        if message is None or message.auto:
            return
        if all(part.text is not None and not part.text.strip() for part in parts):
            if result.state == states.COMPLETED:
                asker = tx.get(Presence, (message.project, message.sender))
                if asker and asker.kind and not asked.parent:
                    why = f"{name!r} took the message, and the {NO_REPLY}."
                    tx.later(self._exchange.answerers[asker.kind].undelivered, asker, message.sequence, why)
                return
            parts = [a2a.Part(f"The task is {states.plain(result.state)}.")]
        cause = Cause(asked.cause, traceparent=traces.below(asked), on_record=asked.recorded)
        sent = self._post(tx, asked.project, name, message.sender, parts, cause, message, result.state)
        if sent and result.state in states.INTERRUPTED and not asked.parent:
            tx.put(AwaitedReply(asked.project, sent.sequence, result.id, "question"))
        elif sent and asked.parent and result.state in states.TERMINAL:
            tx.put(replace(asked, answer_sequence=sent.sequence))

    def _post(
        self,
        tx: Tx,
        project: str,
        sender: str,
        to: str,
        parts: list[a2a.Part],
        cause: Cause,
        answers: Message | None = None,
        state: str = "",
    ) -> Message | None:
        """Sends as an agent, present or not. A line stands in for what does not fit in a message."""
        ref = f"{project}:{answers.sequence}" if answers else None
        try:
            send = compose(to, *conversion.to_mesh(parts), ref)
            draft = Draft(project, sender, send, cause)
        except Refused as refusal:
            if to == sender:
                return None
            send = compose(
                to,
                f"The {'result' if answers else 'call'} does not fit in a mesh message. {refusal}",
                [],
                ref,
            )
            draft, state = Draft(project, sender, send, cause), state if cause.on_record else states.FAILED
        send.auto, send.state = bool(answers), state
        with suppress(Refused):
            return self._exchange.post(tx, as_agent(tx, project, sender), draft)[0]
        return None


def _caller(me: Presence, sender: str) -> str:
    return f"member:{me.project}/{sender}"


def _name(tx: Tx, task: Task) -> str:
    """Of the member that runs the task."""
    if task.origin == "mesh":
        return task.inbound.partition(":")[2]
    outbound = tx.get(Outbound, presets.outbound_id(task.preset)) if task.executor == "remote" else None
    return outbound.name if outbound else task.preset


def _metadata(message: mesh.Message) -> dict[str, Any]:
    about = {"project": message.project, "from": message.sender.name, "ref": message.message_ref}
    given = {"replyTo": message.reply_to, "skill": message.skill}
    return (
        about
        | {"broadcast": message.target.type == "project", "createdAt": message.created_at}
        | {name: value for name, value in given.items() if value}
    )
