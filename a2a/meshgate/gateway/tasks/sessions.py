"""A session is one conversation: an inbound, a caller and a context."""

from typing import Any

from msgspec.structs import replace

from meshgate.gateway import shared_inputs
from meshgate.gateway.executors.worker_slots import tell_worker
from meshgate.gateway.tasks import event_log, listing
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.storage.rows import Event, Session, Task, Worker
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states, worker
from meshgate.wire.json import encode

MAX_TASKS = 200  # how far back a conversation is read
MAX_BYTES = 16 << 20


def conversation(
    store: Store, context_id: str, inbound: str, owner: str, asking: Task | None = None
) -> list[a2a.Message]:
    """What was said, oldest first, without the contents of files. For a task, what came before its turn."""
    where: dict[str, Any] = {"context_id": context_id, "inbound": inbound, "owner": owner}
    if asking:  # which leaves out those that wait behind it, or never reached the agent
        where |= {"run__gt": 0, "created__le": asking.began}
    tasks = store.scan(lambda db: db.find(Task, order="-updated", limit=MAX_TASKS, **where))
    turns: list[tuple[int, list[a2a.Message]]] = []
    size = 0
    for task in tasks:
        last = asking.input - 1 if asking and task.id == asking.id else task.seq
        events = store.scan(lambda db: db.find(Event, task=task.id, seq__le=last, order="seq"))  # noqa: B023
        while asking and events and (events[-1].kind != "settled" or events[-1].at > asking.began):
            events.pop()  # so a replay reads what the first run read
        found = _turns(events)
        if found and task.shared_input:
            said = found[0][1]
            said[0] = _light(
                replace(said[0], parts=shared_inputs.content_of(store, task.project, task.shared_input))
            )
        size += len(encode(found))
        if turns and size > MAX_BYTES:
            break
        turns += found
    return [message for _, said in sorted(turns, key=lambda turn: turn[0]) for message in said]


def _turns(events: list[Event]) -> list[tuple[int, list[a2a.Message]]]:
    """When each turn began, with the caller's message and the agent's answer."""
    starts = [place for place, event in enumerate(events) if event.kind == "message"]
    turns = []
    for start, end in zip(starts, [*starts[1:], len(events)], strict=False):
        task = event_log.fold(events[start:end]).task()
        asked = task.history[0]
        parts = [part for artifact in task.artifacts or () for part in artifact.parts]
        if task.status.message and task.status.state in states.SETTLED - states.UNSUCCESSFUL:
            parts += task.status.message.parts
        answer = a2a.Message(f"{task.id}-{events[start].seq}", "ROLE_AGENT", parts, task.context_id, task.id)
        turns.append((events[start].at, [_light(asked), *([_light(answer)] if parts else [])]))
    return turns


def _light(message: a2a.Message) -> a2a.Message:
    return replace(
        message, parts=[part if part.raw is None else replace(part, raw=b"") for part in message.parts]
    )


def cancel(tx: Tx, lifecycle: Lifecycle, session: Session) -> int:
    """Cancels its unfinished tasks. Returns how many."""
    where = {"context_id": session.context_id, "inbound": session.inbound, "owner": session.owner}
    tasks = [
        task.id
        for state in (*states.ACTIVE, *states.INTERRUPTED)
        for task in tx.find(Task, **where | listing.in_context(state))
    ]
    lifecycle.cancel_all(tx, tasks)
    return len(tasks)


def close(tx: Tx, lifecycle: Lifecycle, session: Session) -> int:
    """Also drops its live state. The next task opens it again."""
    count = cancel(tx, lifecycle, session)
    tell_worker(tx, tx.get(Worker, session.worker), worker.CloseSession(session.id))
    tx.put(replace(session, worker=""))
    return count
