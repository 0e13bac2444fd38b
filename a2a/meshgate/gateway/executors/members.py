"""Runs a turn by messaging a mesh member: the presets `mesh:<project>/<name>`.

A child writes under its parent's name. A task from an inbound writes under a name of its session's own,
which is present while the turn runs. It all happens in writes, so any hub can carry it on.
"""

from msgspec.structs import replace

from meshgate.errors import MessageRejected, Refused
from meshgate.gateway import traces
from meshgate.gateway.catalog import presets
from meshgate.gateway.catalog.presets import AGENT
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.mesh.draft import Cause, Draft, compose
from meshgate.mesh.exchange import Exchange
from meshgate.storage.rows import AwaitedReply, Presence, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, conversion, mesh, states
from meshgate.wire.text import new_id

BRIDGE = "bridge"  # the kind of presence that stands for a task


def as_agent(tx: Tx, project: str, name: str) -> Presence:
    """The agent's presence; or one to send under, while its worker is away."""
    present = tx.get(Presence, (project, name))
    return present if present and present.kind == AGENT else Presence(project, name, new_id(), kind=AGENT)


class MemberExecutor:
    def __init__(self, exchange: Exchange, lifecycle: Lifecycle) -> None:
        self._exchange, self._lifecycle = exchange, lifecycle

    def dispatch(self, tx: Tx, preset: str) -> None:
        for task in self._lifecycle.queues.in_turn(preset, lambda _: True):
            if task.parent or (answering := presets.answering(tx.live, preset)) == preset:
                self._send(tx, self._lifecycle.start(tx, task), tx.get(Presence, presets.member(preset)))
            else:  # an agent has taken the name while the task was held
                executor, agent = presets.resolve(tx.live, answering)
                task = replace(task, executor=executor, preset=answering, skill=agent.skill_ids[0])
                self._lifecycle.dispatch(tx, tx.put(task))

    def _send(self, tx: Tx, task: Task, member: Presence | None) -> None:
        (project, name), message = presets.member(task.preset), event_log.message_of(tx, task)
        question = f"{project}:{task.mesh_sequence}" if task.mesh_sequence else None
        try:
            send = compose(name, *conversion.to_mesh(message.parts), question)
            if task.parent:
                me, send.queue = as_agent(tx, project, task.sender), not member or member.mailbox
                send.skill = (message.metadata or {}).get("skill", "")
            else:
                me = Presence(project, _own_name(task), new_id(), kind=BRIDGE, holder=task.id)
            draft = Draft(
                project, me.name, send, Cause(task.cause, chains.extended(task), True, traces.below(task))
            )
            if not task.parent:
                self._exchange.join(tx, me, passing=True)
            sent, _ = self._exchange.post(tx, me, draft)
        except Refused as refusal:
            never_arrived = replace(task, run=task.run - 1)
            self._lifecycle.fail(tx, never_arrived, refusal.code if task.parent else "executor", str(refusal))
            return
        tx.put(replace(task, mesh_sequence=sent.sequence))
        if task.parent:
            tx.put(AwaitedReply(project, sent.sequence, task.id, "ask"))

    def stop(self, tx: Tx, task: Task) -> None:
        me = tx.get(Presence, (presets.member(task.preset)[0], _own_name(task)))
        if me and me.holder == task.id:
            self._exchange.leave(tx, me)

    def finish(self, tx: Tx, task: Task, answer: mesh.Message) -> None:
        state: a2a.State = next((one for one in states.SETTLED if one == answer.state), states.COMPLETED)
        self.stop(tx, task)
        ends = state in states.TERMINAL
        answered = replace(
            task, mesh_sequence=answer.sequence, answer_sequence=answer.sequence if ends else 0
        )
        self._lifecycle.finish(tx, answered, state, conversion.to_parts(answer))

    # The rest answers for the presences of the kind `BRIDGE`.

    def check_room(self, tx: Tx, me: Presence, sender: Presence) -> None:
        pass

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, cause: Cause) -> None:
        if message.target.type == "project":
            return
        task = tx.need(Task, me.holder)
        project, member = presets.member(task.preset)
        if message.sender.name != member:
            raise MessageRejected(f"{me.name!r} waits for an answer from {member!r} alone")
        if message.reply_to and mesh.parse_ref(message.reply_to)[1] < task.mesh_sequence:
            raise MessageRejected(
                f"that request has ended; {project}:{task.mesh_sequence} waits for an answer"
            )
        self.finish(tx, task, message)

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        task = tx.live.get(Task, me.holder)
        if task and task.mesh_sequence == sequence:
            self._lifecycle.fail(tx, task, "executor", why)


def _own_name(task: Task) -> str:
    return f"a2a-{task.session[:16]}"
