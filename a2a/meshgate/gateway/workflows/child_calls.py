"""Starts children and gives their outcomes: the one path under `turn.ask`, `turn.start` and remote tools.

A child's conversation derives from its parent's, so no two callers ever share one.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from meshgate.errors import BadRequest, Conflict, NotFound
from meshgate.gateway import traces
from meshgate.gateway.agent_members import AgentMembers
from meshgate.gateway.catalog import outbounds, presets
from meshgate.gateway.files import links
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle, conversation_id, details_of, session_id
from meshgate.gateway.workflows import callees, children, counts
from meshgate.mesh.exchange import opened
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import ChildCall, Event, Message, OpenChild, PresetRow, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, calls, mesh, states
from meshgate.wire.checks import check_message
from meshgate.wire.text import did_you_mean, new_id, quoted
from meshgate.wire.tools import ToolResult
from meshgate.wire.worker import Details


class ChildCalls:
    """Gives a turn's message to a new child, or to one that has asked a question."""

    def __init__(self, lifecycle: Lifecycle, members: AgentMembers) -> None:
        self._lifecycle, self._members = lifecycle, members

    def start(self, tx: Tx, parent: Task, call: calls.StartChild, *, detached: bool = False) -> ChildCall:
        """A `detached` child is not waited for, and outlives its parent."""
        if earlier := tx.get(ChildCall, (parent.id, parent.turn, call.key)):
            return earlier
        asker = self._asker(tx, parent, call)
        child = asker or self._new(tx, parent, call)
        callee = presets.resolve(tx.live, child.preset)[1]
        parts = [a2a.Part(data=msgspec.to_builtins(call.tool))] if call.tool else call.parts
        message = a2a.Message(
            new_id(), "ROLE_USER", parts, metadata={"skill": call.skill} if call.skill else None
        )
        if child.executor == "worker":
            child = replace(child, skill=check_message(message, callee) or child.skill)
        links.attach(tx, child, call.parts, parent)
        if detached:
            counts.add_turn(tx, child.cause)
            child = replace(child, chain="", root=child.id)
        elif not asker:
            counts.add_descendant(tx, child.root)
            tx.put(OpenChild(parent.id, child.id))
        if child.recorded and child.executor != "member":
            child, message = self._members.record_call(tx, child, message)
        details, traceparent = details_of(tx, parent), call.traceparent or traces.below(parent)
        if details or traceparent:
            whose = details or Details()
            details = Details(whose.groups, whose.claims, traceparent=traceparent)
        tx.put(replace(parent, children=True, deaths=0))
        child = self._lifecycle.submit(tx, child, message, details)
        return tx.put(ChildCall(parent.id, parent.turn, call.key, child.id, child.heard))

    def _asker(self, tx: Tx, parent: Task, call: calls.StartChild) -> Task | None:
        """The child whose question this answers. To `ask`, any other `reply_to` is only a reference."""
        child = tx.get(Task, call.reply_to) if call.reply_to and "\0" not in call.reply_to else None
        if child and child.parent == parent.id and child.state in states.INTERRUPTED:
            return child
        if call.reply_to and not call.kept:
            raise Conflict(
                "That child waits for no answer. Call answer() only after result() gave a question."
            )
        return None

    def _new(self, tx: Tx, parent: Task, call: calls.StartChild) -> Task:
        me = tx.need(PresetRow, parent.preset)
        callee = _tool(tx, parent, call.name) if call.tool else callees.find(tx, me, call.name)
        executor, preset = presets.resolve(tx.live, callee.preset)
        if executor == "member" and call.name == parent.preset:
            raise BadRequest(f"Another member has the name {call.name!r} in the project {me.spec.project!r}.")
        context, now = new_id(), tx.now()
        if executor == "remote" and (call.kept or call.tool):
            context = parent.session or parent.id  # the key of the context that the remote hands out
        elif call.kept:
            context = f"{conversation_id(tx.live, parent)}/{call.name}"
        fields: dict[str, Any] = {name: getattr(parent, name) for name in _INHERITED}
        if executor == "member" and ":" in call.reply_to:
            fields["mesh_sequence"] = mesh.parse_ref(call.reply_to)[1]
        return Task(
            new_id(),
            "",
            parent.owner,
            context,
            callee.preset,
            now,
            now,
            origin="child",
            executor=executor,
            skill=call.name if call.tool else call.skill or preset.skill_ids[0],
            session=session_id("", parent.owner, context)
            if executor == "worker" and not preset.isolated
            else "",
            sender=parent.preset,
            chain=chains.extended(parent),
            parent=parent.id,
            root=parent.root or parent.id,
            cause=parent.cause or parent.id,
            tool=bool(call.tool),
            recorded=callee.in_project and parent.project == me.spec.project,
            **fields,
        )


_INHERITED = ("caller", "caller_name", "base_url", "readable", "project")


def _tool(tx: Tx, parent: Task, name: str) -> callees.Callee:
    tools = outbounds.tools(tx.live, parent.preset)
    if name not in tools:
        raise NotFound(f"There is no tool {quoted(name)}.{did_you_mean(name, tools)}")
    return callees.Callee(presets.of_outbound(tools[name].outbound), False)


def own_child(source: Tx | Connection, parent_id: str, child_id: str) -> Task:
    """Another task's child looks exactly like a missing one."""
    child = None if "\0" in child_id else source.get(Task, child_id)
    if child is None or child.parent != parent_id:
        raise NotFound(f"There is no child {quoted(child_id)}.")
    return child


def state(parent_id: str, child_id: str, after: int, db: Connection) -> calls.ChildState:
    end = children.outcome_at(db, child_id, after)
    child = own_child(db, parent_id, child_id)
    if not end:
        return calls.ChildState(child_id, after)
    task = event_log.fold(db.find(Event, task=child_id, seq__gt=after, seq__le=end, order="seq")).task(0)
    found = calls.ChildState(child_id, after, task, child.error if end == child.seq else "")
    if child.tool and task.artifacts:
        found.tool, task.artifacts = msgspec.convert(task.artifacts[0].parts[0].data, ToolResult), None
    project = presets.member(child.preset)[0] if child.executor == "member" else child.project
    # A question is known by the child's id alone, which stays the same for a replay after it was answered.
    ended = task.status.state in states.TERMINAL
    if ended and child.answer_sequence and (row := db.get(Message, (project, child.answer_sequence))):
        found.message = replace(opened(row), payload=mesh.Payload("identity", "", 0), attachments=())
    return found
