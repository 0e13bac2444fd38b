"""Answers what a running turn asks of the hub."""

from typing import Any

import gevent

from meshgate.errors import BadRequest, Canceled, DeliveryFailed
from meshgate.gateway import agent_members
from meshgate.gateway.cancellation import run_cancellable
from meshgate.gateway.catalog import outbounds
from meshgate.gateway.catalog.remote_calls import Remotes
from meshgate.gateway.tasks import chains, sessions
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import running
from meshgate.mesh import history
from meshgate.mesh.draft import Draft
from meshgate.mesh.exchange import opened
from meshgate.mesh.service import Mesh
from meshgate.storage.memory import Memory
from meshgate.storage.rows import AwaitedReply, Message, Presence, PresetRow, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import calls, mesh
from meshgate.wire.tools import ToolList

LONGEST_WAIT_SECONDS = 30.0


class Calls:
    def __init__(
        self, service: Mesh, agents: agent_members.AgentMembers, followers: Followers, remotes: Remotes
    ) -> None:
        self._mesh, self._store = service, service.store
        self._members, self._followers, self._remotes = agents, followers, remotes

    def answer(self, call: calls.AnyCall) -> Any:
        store = self._store
        task = self._running(call)
        match call:
            case calls.GetHistory():
                return sessions.conversation(store, task.context_id, task.inbound, task.owner, task)
            case calls.TakeInbox():
                return store.write(
                    lambda tx: self._members.take_inbox(tx, running(tx.live, call.task, call.run))
                )
            case calls.GetPeers():
                me = _presence(store.live, task)
                return sorted(
                    one.name for one in store.live.group(Presence, "project", me.project) if one != me
                )
            case calls.GetMeshHistory():
                cursor: dict[str, Any] = {"before": call.before, "after": call.after, "sender": call.sender}
                page = history.page(store, _presence(store.live, task).project, limit=call.limit, **cursor)
                return mesh.History(list(map(opened, page)))
            case calls.Ask():
                return self._ask(task, call)
            case calls.Tell():
                return self._tell(task, call)
            case calls.ListTools():
                return ToolList([tool.spec for tool in outbounds.tools(store.live, task.preset).values()])
            case calls.CallTool():
                where: dict[str, Any] = {
                    "preset": task.preset,
                    "chain": chains.extended(task),
                    "task": task.id,
                }
                conversation = task.session or task.id
                return run_cancellable(
                    lambda: self._remotes.call_tool(call.name, call.request, conversation, **where),
                    lambda: self._followers.wait_for_end(task.id, task.run),
                )
        return None

    def _running(self, call: calls.Call) -> Task:
        try:
            return running(self._store.live, call.task, call.run)
        except Canceled:  # another hub may have started it a moment ago, and a write catches up first
            return self._store.write(lambda tx: running(tx.live, call.task, call.run))

    def _tell(self, task: Task, call: calls.Tell) -> mesh.Posted:
        me, waits = _presence(self._store.live, task), isinstance(call, calls.Ask)
        send = mesh.Send(
            "", call.message_id, call.target, call.payload, call.attachments, call.reply_to, call.queue
        )
        draft = Draft(me.project, me.name, send, chain=chains.extended(task) if waits else "", alone=waits)

        def write(tx: Tx) -> mesh.Posted:
            posted = self._mesh.post_as(tx, _presence(tx.live, running(tx.live, call.task, call.run)), draft)
            if waits and not tx.get(AwaitedReply, (me.project, posted.message.sequence)):
                tx.put(AwaitedReply(me.project, posted.message.sequence, task.id, "ask"))
            return posted

        return self._store.write(write, [draft.need])

    def _ask(self, task: Task, call: calls.Ask) -> mesh.Message | None:
        with (
            self._followers.watching(task.id) as signal,
            gevent.Timeout(min(max(call.wait, 0), LONGEST_WAIT_SECONDS), False),
        ):
            asked = self._tell(task, call).message
            while not self._followers.stopping:
                signal.clear()
                if answer := self._answer_to(asked):
                    return answer
                running(self._store.live, call.task, call.run)
                signal.wait()
        return None

    def _answer_to(self, asked: mesh.Message) -> mesh.Message | None:
        awaited = self._store.read(lambda db: db.get(AwaitedReply, (asked.project, asked.sequence)))
        if awaited and awaited.answer:
            answer = self._store.read(lambda db: db.get(Message, (asked.project, awaited.answer)))
            return opened(answer) if answer else None
        if awaited and awaited.error:
            raise DeliveryFailed(awaited.error)
        return None


def _presence(live: Memory, task: Task) -> Presence:
    project = live.get(PresetRow, task.preset)
    if project is None or not project.spec.project:
        raise BadRequest(f"The agent {task.preset!r} is not on the mesh. Give it one: @agent(project=...).")
    me = live.get(Presence, (project.spec.project, task.preset))
    if me is None or me.holder != task.preset:
        raise BadRequest(
            f"Another member has the name {task.preset!r} in the project {project.spec.project!r}."
        )
    return me
