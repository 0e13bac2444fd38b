"""Runs a turn by messaging a mesh member: the presets `mesh:<project>/<name>`.

While a turn runs, its session has a name of its own in the project. It all happens in writes, so
any hub can carry it on.
"""

from msgspec.structs import replace

from meshgate.errors import MessageRejected, Refused
from meshgate.gateway import conversion
from meshgate.gateway.catalog import presets
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.mesh.draft import Draft, compose
from meshgate.mesh.exchange import Exchange
from meshgate.storage.rows import Presence, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, mesh, states
from meshgate.wire.text import new_id

BRIDGE = "bridge"  # the kind of presence that stands for a task


class MemberExecutor:
    def __init__(self, exchange: Exchange, lifecycle: Lifecycle) -> None:
        self._exchange, self._lifecycle = exchange, lifecycle

    def dispatch(self, tx: Tx, preset: str) -> None:
        for task in list(tx.live.group(Task, "ready", preset)):
            self._start(tx, self._lifecycle.start(tx, task))

    def stop(self, tx: Tx, task: Task) -> None:
        me = tx.get(Presence, (presets.member(task.preset)[0], _name(task)))
        if me and me.holder == task.id:
            self._exchange.leave(tx, me)

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, chain: str, alone: bool) -> None:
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
        state: a2a.State = next((one for one in states.SETTLED if one == message.state), states.COMPLETED)
        self._exchange.leave(tx, me)
        self._lifecycle.finish(
            tx, replace(task, mesh_sequence=message.sequence), state, conversion.to_parts(message)
        )

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        task = tx.live.get(Task, me.holder)
        if task and task.mesh_sequence == sequence:
            self._lifecycle.fail(tx, task, "executor", why)

    def _start(self, tx: Tx, task: Task) -> None:
        project, member = presets.member(task.preset)
        me = Presence(project, _name(task), new_id(), kind=BRIDGE, holder=task.id)
        parts = event_log.message_of(tx, task).parts
        question = f"{project}:{task.mesh_sequence}" if task.mesh_sequence else None
        try:
            send = compose(member, *conversion.to_mesh(parts), question)
            draft = Draft(project, me.name, send, chain=chains.extended(task), alone=True)
            self._exchange.join(tx, me, passing=True)
            sent, _ = self._exchange.post(tx, me, draft)
            tx.put(replace(task, mesh_sequence=sent.sequence))
        except Refused as refusal:
            never_arrived = replace(task, run=task.run - 1)
            self._lifecycle.fail(tx, never_arrived, "executor", str(refusal))


def _name(task: Task) -> str:
    return f"a2a-{task.session[:16]}"
