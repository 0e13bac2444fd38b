"""A mesh member as an A2A agent: the presets `mesh:<project>/<name>`.

While a turn runs, its session has a name of its own in the project. It all happens in writes, so
any hub can carry it on.
"""

import msgspec
from msgspec.structs import replace

from meshgate.errors import MessageRejected, Refused
from meshgate.gateway import conversion
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.mesh.draft import Draft, compose
from meshgate.mesh.exchange import Exchange
from meshgate.storage.rows import Presence, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, mesh, states, worker
from meshgate.wire.text import new_id
from meshgate.wire.worker import MEMBER_PREFIX

KIND = "bridge"


class MemberBridge:
    def __init__(self, exchange: Exchange, lifecycle: Lifecycle) -> None:
        self._exchange, self._lifecycle = exchange, lifecycle
        exchange.answerers[KIND] = self
        lifecycle.start_on_mesh = self._start
        lifecycle.on_settled.append(self._settled)

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, chain: str, alone: bool) -> None:
        if message.target.type == "project":
            return
        task = tx.need(Task, me.holder)
        project, member = _member(task)
        if message.sender.name != member:
            raise MessageRejected(f"{me.name!r} waits for an answer from {member!r} alone")
        if message.reply_to and mesh.parse_ref(message.reply_to)[1] < task.mesh_sequence:
            raise MessageRejected(
                f"that request has ended; {project}:{task.mesh_sequence} waits for an answer"
            )
        parts = conversion.to_parts(message)
        state: a2a.State = next((one for one in states.SETTLED if one == message.state), states.COMPLETED)
        if state == states.COMPLETED:
            self._lifecycle.settle(tx, self._lifecycle.add_artifact(tx, task, _result(task, parts)), state)
        else:
            error = "executor" if state == states.FAILED else ""
            self._lifecycle.settle(tx, task, state, parts, mesh_sequence=message.sequence, error=error)

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        task = tx.live.get(Task, me.holder)
        if task and task.mesh_sequence == sequence:
            self._lifecycle.fail(tx, task, "executor", why)

    def _start(self, tx: Tx, task: Task) -> None:
        project, member = _member(task)
        me = Presence(project, _name(task), new_id(), kind=KIND, holder=task.id)
        parts = msgspec.json.decode(event_log.input_of(tx, task), type=a2a.Message).parts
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

    def _settled(self, tx: Tx, task: Task, _closing: list[a2a.Part]) -> None:
        if task.preset.startswith(MEMBER_PREFIX):
            me = tx.get(Presence, (_member(task)[0], _name(task)))
            if me and me.holder == task.id:
                self._exchange.leave(tx, me)


def _member(task: Task) -> tuple[str, str]:
    project, _, name = task.preset.removeprefix(MEMBER_PREFIX).partition("/")
    return project, name


def _name(task: Task) -> str:
    return f"a2a-{task.session[:16]}"


def _result(task: Task, parts: list[a2a.Part]) -> worker.Chunk:
    return worker.Chunk(task.id, task.run, 0, "result", parts, last=True)
