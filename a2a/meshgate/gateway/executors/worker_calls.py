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
from meshgate.mesh import history
from meshgate.mesh.draft import Draft
from meshgate.mesh.exchange import opened
from meshgate.mesh.service import Mesh
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Exchange, Message, Presence, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh, worker
from meshgate.wire.tools import ToolList

LONGEST_WAIT_SECONDS = 30.0


class Calls:
    def __init__(
        self, service: Mesh, agents: agent_members.AgentMembers, followers: Followers, remotes: Remotes
    ) -> None:
        self._mesh, self._store = service, service.store
        self._seats, self._followers, self._remotes = agents, followers, remotes

    def answer(self, call: worker.AnyCall) -> Any:
        store = self._store
        task = self._running(call)
        match call:
            case worker.GetHistory():
                return sessions.conversation(store, task.context_id, task.inbound, task.owner, task)
            case worker.TakeInbox():
                return store.write(lambda tx: self._seats.take_inbox(tx, _running(tx.live, call)))
            case worker.GetPeers():
                me = _seat(store.live, task)
                return sorted(
                    one.name for one in store.live.group(Presence, "project", me.project) if one != me
                )
            case worker.GetMeshHistory():
                cursor: dict[str, Any] = {"before": call.before, "after": call.after, "sender": call.sender}
                page = history.page(store, _seat(store.live, task).project, limit=call.limit, **cursor)
                return mesh.History(list(map(opened, page)))
            case worker.Ask():
                return self._ask(task, call)
            case worker.Tell():
                return self._tell(task, call)
            case worker.ListTools():
                return ToolList([tool.spec for tool in outbounds.tools(store.live, task.preset).values()])
            case worker.CallTool():
                where: dict[str, Any] = {
                    "preset": task.preset,
                    "chain": chains.extended(task),
                    "task": task.id,
                }
                conversation = task.session or task.id
                return run_cancellable(
                    lambda: self._remotes.call_tool(call.name, call.request, conversation, **where),
                    lambda: self._watch(call),
                )

    def _running(self, call: worker.Call) -> Task:
        try:
            return _running(self._store.live, call)
        except Canceled:  # another hub may have started it a moment ago, and a write catches up first
            return self._store.write(lambda tx: _running(tx.live, call))

    def _tell(self, task: Task, call: worker.Tell) -> mesh.Posted:
        me, waits = _seat(self._store.live, task), isinstance(call, worker.Ask)
        send = mesh.Send(
            "", call.message_id, call.target, call.payload, call.attachments, call.reply_to, call.queue
        )
        draft = Draft(me.project, me.name, send, chain=chains.extended(task) if waits else "", alone=waits)

        def write(tx: Tx) -> mesh.Posted:
            posted = self._mesh.post_as(tx, _seat(tx.live, _running(tx.live, call)), draft)
            if waits and not tx.get(Exchange, (me.project, posted.message.sequence)):
                tx.put(Exchange(me.project, posted.message.sequence, task.id, "ask"))
            return posted

        return self._store.write(write, [draft.need])

    def _ask(self, task: Task, call: worker.Ask) -> mesh.Message | None:
        with (
            self._followers.watching(task.id) as signal,
            gevent.Timeout(min(max(call.wait, 0), LONGEST_WAIT_SECONDS), False),
        ):
            asked = self._tell(task, call).message
            while not self._followers.stopping:
                signal.clear()
                if answer := self._answer_to(asked):
                    return answer
                _running(self._store.live, call)
                signal.wait()
        return None

    def _answer_to(self, asked: mesh.Message) -> mesh.Message | None:
        awaited = self._store.read(lambda db: db.get(Exchange, (asked.project, asked.sequence)))
        if awaited and awaited.answer:
            answer = self._store.read(lambda db: db.get(Message, (asked.project, awaited.answer)))
            return opened(answer) if answer else None
        if awaited and awaited.error:
            raise DeliveryFailed(awaited.error)
        return None

    def _watch(self, call: worker.Call) -> None:
        """Raises when the turn ends."""
        with self._followers.watching(call.task) as signal:
            while _running(self._store.live, call):
                signal.wait()
                signal.clear()


def _running(live: Memory, call: worker.Call) -> Task:
    task = live.get(Task, call.task)
    if task is None or task.run != call.run or task.phase != "running":
        raise Canceled("This turn has ended: it was canceled, timed out or was given up.")
    return task


def _seat(live: Memory, task: Task) -> Presence:
    place = agent_members.place(live, task.preset)
    if place is None:
        raise BadRequest(f"The agent {task.preset!r} is not on the mesh. Give it one: @agent(project=...).")
    me = live.get(Presence, place)
    if me is None or me.holder != task.preset:
        raise BadRequest(f"Another member has the name {place[1]!r} in the project {place[0]!r}.")
    return me
