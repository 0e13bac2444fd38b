"""The hub's part in tracing: a span for each turn, and the `traceparent` of all that the turn does."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from meshgate import tracing
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.storage.rows import Task
from meshgate.storage.transaction import Tx
from meshgate.wire import states
from meshgate.wire.worker import Details


def start(lifecycle: Lifecycle) -> None:
    tracing.start("hub")
    if tracing.on_hub:
        # A durable turn's question settles its task, but the turn goes on. It ends at once if the task does.
        lifecycle.on_settled.append(lambda tx, task, _: None if task.question else _ended(tx, task))
        lifecycle.on_ended.append(lambda tx, task: _ended(tx, task) if task.question else None)


def below(task: Task) -> str:
    """The `traceparent` for what the task's turn does. With tracing off, the one that it came with."""
    return tracing.on_hub.below(task.id, task.turn, task.traceparent) if tracing.on_hub else task.traceparent


def for_worker(task: Task, details: Details | None) -> Details | None:
    return replace(details or Details(), traceparent=below(task)) if tracing.on_hub else details


def _ended(tx: Tx, task: Task) -> None:
    assert tracing.on_hub
    received = task.created if task.turn == 1 else min(task.submitted, task.began or task.submitted)
    attributes: dict[str, Any] = {
        "gen_ai.agent.name": task.preset,
        "gen_ai.conversation.id": task.context_id,
        "meshgate.task.id": task.id,
        "meshgate.task.state": states.plain(task.state),
        "meshgate.task.origin": task.origin,
        "meshgate.task.queued_ms": ((task.began or task.updated) - received) / 1000,
        "meshgate.caller.id": task.caller,
    }
    if task.inbound:
        attributes["meshgate.inbound"] = task.inbound
    if task.state == states.FAILED:
        attributes["error.type"] = task.error or "_OTHER"
    turn = task.id, task.turn, task.traceparent, (received, task.updated)
    tx.after(partial(tracing.on_hub.record, f"task {task.preset}", *turn, attributes))
