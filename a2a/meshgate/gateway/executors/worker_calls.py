"""Answers what a running turn asks of the hub."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from meshgate.errors import BadRequest, Canceled, Forbidden, MessageRejected
from meshgate.gateway import shared_inputs, traces
from meshgate.gateway.agent_members import AgentMembers
from meshgate.gateway.catalog import outbounds, profiles
from meshgate.gateway.catalog.presets import AGENT
from meshgate.gateway.tasks import sessions
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle, running
from meshgate.gateway.workflows import child_calls, children, counts, journal, questions
from meshgate.mesh import history
from meshgate.mesh.draft import Cause, Draft
from meshgate.mesh.exchange import opened
from meshgate.mesh.run import peer
from meshgate.mesh.service import Mesh
from meshgate.storage.memory import Memory
from meshgate.storage.rows import ChildCall, Presence, PresetRow, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import calls, conversion, mesh, states
from meshgate.wire.tools import ToolList

LONGEST_WAIT_SECONDS = 30.0


class Calls:
    """The hub's side of `wire/calls.py`."""

    def __init__(
        self, service: Mesh, lifecycle: Lifecycle, members: AgentMembers, followers: Followers
    ) -> None:
        self._mesh, self._store, self._lifecycle = service, service.store, lifecycle
        self._members, self._followers = members, followers
        self._children = child_calls.ChildCalls(lifecycle, members)

    def answer(self, call: calls.AnyCall) -> Any:
        store, task = self._store, self._running(call)
        match call:
            case calls.GetInput():
                return shared_inputs.content_of(store, task.project, task.shared_input)
            case calls.GetHistory():
                return sessions.conversation(store, task.context_id, task.inbound, task.owner, task)
            case calls.TakeInbox():
                return store.write(lambda tx: self._members.take_inbox(tx, _turn(tx, call)))
            case calls.GetPeers():
                me = _presence(store.live, task)
                return sorted(
                    one.name for one in store.live.group(Presence, "project", me.project) if one != me
                )
            case calls.GetProfiles():
                return profiles.of_project(store.live, _presence(store.live, task).project)
            case calls.GetMeshHistory():
                return self._history(task, call)
            case calls.Tell():
                return self._tell(task, call)
            case calls.ListTools():
                return ToolList([tool.spec for tool in outbounds.tools(store.live, task.preset).values()])
            case calls.StartChild():
                return self._start(task, call)
            case calls.AwaitChild():
                return self._await(call, call.child, call.after, call.wait, lent=False)
            case calls.CancelChild():
                cancel = self._lifecycle.cancel_all
                return store.write(lambda tx: cancel(tx, [child_calls.own_child(tx, task.id, call.child).id]))
            case calls.GetJournal():
                return store.scan(partial(journal.page, task, call.after))
            case calls.AskQuestion():
                return store.write(lambda tx: questions.ask(tx, _turn(tx, call), call))

    def _running(self, call: calls.Call) -> Task:
        try:
            return running(self._store.live, call.task, call.run)
        except Canceled:  # another hub may have started it a moment ago, and a write catches up first
            return self._store.write(lambda tx: _turn(tx, call))

    def _history(self, task: Task, call: calls.GetMeshHistory) -> mesh.History:
        project = _presence(self._store.live, task).project
        if task.readable != project:
            raise Forbidden(f"This task's caller may not read the history of the project {project!r}.")
        cursor: dict[str, Any] = {"before": call.before, "after": call.after, "sender": call.sender}
        return mesh.History(list(map(opened, history.page(self._store, project, limit=call.limit, **cursor))))

    def _tell(self, task: Task, call: calls.Tell) -> mesh.Posted:
        me = _presence(self._store.live, task)
        send = mesh.Send(
            "", call.message_id, call.target, call.payload, call.attachments, call.reply_to, call.queue
        )
        send.skill = call.skill
        draft = Draft(me.project, me.name, send, Cause(task.cause or task.id, traceparent=traces.below(task)))

        def write(tx: Tx) -> mesh.Posted | str:
            turn = _turn(tx, call)
            if turn.project != me.project and _is_agent(tx.live, me.project, call.target.name):
                return self._tell_privately(tx, turn, me, send)
            return self._mesh.post_as(tx, _presence(tx.live, turn), draft)

        if isinstance(posted := self._store.write(write, [draft.need]), str):
            raise MessageRejected(posted)
        return posted

    def _tell_privately(self, tx: Tx, turn: Task, me: Presence, send: mesh.Send) -> mesh.Posted | str:
        """For an A2A caller, a message to an agent stays out of the project, and so is a child of its own."""
        content = send.payload, send.attachments
        message = mesh.Message(
            send.message_id, "", me.project, 0, peer(me), send.target, *content, tx.now() // 1000
        )
        parts, name = conversion.to_parts(message), send.target.name
        call = calls.StartChild(
            turn.id, turn.run, f"tell {send.message_id}", name, parts, send.skill, kept=True
        )
        try:
            child = self._children.start(tx, turn, call, detached=True).child
        except counts.Runaway as runaway:  # raised, it would undo the write that counts and logs it
            return str(runaway)
        return mesh.Posted(replace(message, message_ref=child), [name])

    def _start(self, task: Task, call: calls.StartChild) -> calls.ChildState:
        def write(tx: Tx) -> ChildCall:
            made = self._children.start(tx, _turn(tx, call), call)
            if call.wait:
                self._lend(call, made.child, made.after, tx)
            return made

        if "\0" in call.key or len(call.key) > 1000:
            raise BadRequest("key: use up to 1,000 characters of plain text.")
        earlier = task.children and self._store.read(
            lambda db: db.get(ChildCall, (task.id, task.turn, call.key))
        )
        made = earlier or self._store.write(write)
        return self._await(call, made.child, made.after, call.wait, lent=not earlier)

    def _lend(self, call: calls.Call, child_id: str, after: int, tx: Tx) -> None:
        if not children.outcome_at(tx, child_id, after):
            children.lend(tx, self._lifecycle, _turn(tx, call), child_id)

    def _await(
        self, call: calls.Call, child_id: str, after: int, wait: float, *, lent: bool
    ) -> calls.ChildState:
        store = self._store
        with self._followers.watching(call.task, child_id) as signal:
            while True:
                signal.clear()
                child = store.read(lambda db: child_calls.own_child(db, call.task, child_id))
                if child.state in states.SETTLED or child.asked or child.heard > after:  # or it never settled
                    small = child.size <= 1 << 20 and child.seq - after <= 200
                    found = (store.read if small else store.scan)(
                        partial(child_calls.state, call.task, child_id, after)
                    )
                    if found.task:
                        if found.task.status.state == states.CANCELED:
                            # If that was by the end of this turn, the turn is told of its own end instead.
                            store.write(lambda tx: _turn(tx, call))
                        return found
                if wait > 0 and not lent:
                    store.write(partial(self._lend, call, child_id, after))
                    lent = True
                running(store.live, call.task, call.run)
                if wait <= 0 or self._followers.stopping or not signal.wait(min(wait, LONGEST_WAIT_SECONDS)):
                    return calls.ChildState(child_id, after)


def _turn(tx: Tx, call: calls.Call) -> Task:
    return running(tx.live, call.task, call.run)


def _is_agent(live: Memory, project: str, name: str) -> bool:
    present, agent = live.get(Presence, (project, name)), live.get(PresetRow, name)
    return present.kind == AGENT if present else bool(agent and agent.spec.project == project)


def _presence(live: Memory, task: Task) -> Presence:
    row = live.get(PresetRow, task.preset)
    if row is None or not row.spec.project:
        raise BadRequest(f"The agent {task.preset!r} is not on the mesh. Give it one: @agent(project=...).")
    me = live.get(Presence, (row.spec.project, task.preset))
    if me is None or me.holder != task.preset:
        raise BadRequest(f"Another member has the name {task.preset!r} in the project {row.spec.project!r}.")
    return me
