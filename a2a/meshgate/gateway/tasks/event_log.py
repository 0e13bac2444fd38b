"""Writes and reads a task's events."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from meshgate.errors import TaskNotFound
from meshgate.storage import chunks, notices
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event, Hook, Task
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a
from meshgate.wire.fold import Fold
from meshgate.wire.json import encode
from meshgate.wire.text import iso, quoted

QUICK_EVENTS = 200  # more than this, or than this many bytes, are read off the event loop
QUICK_BYTES = 1 << 20

decode = msgspec.json.Decoder(a2a.StreamResponse).decode


def append(
    tx: Tx,
    task: Task,
    kind: Literal["message", "artifact", "trace", "status", "settled"],
    event: a2a.StreamResponse,
    at: int,
) -> Event:
    """Returns the row that holds it. The event's number is `task.seq + 1`, for the caller to put."""
    body = encode(event)
    row = Event(task.id, task.seq + 1, at, kind, len(body), msgspec.Raw(body))
    tx.notify(notices.Appended(row))
    if task.hooks:
        tx.later(_wake_hooks, task.id)
    if kind == "artifact" and task.tail:
        row = chunks.joined(tx.need(Event, (task.id, task.tail)), row) or row
    return tx.put(row)


def following(task_id: str, after: int, limit: int, db: Connection) -> list[Event]:
    """The next events, one by one: about `limit` of them, or a megabyte."""
    begun = db.columns(Event, "seq", task=task_id, seq__le=after + 1, order="-seq", limit=1)
    first = last = begun[0][0] if begun else 0
    size = 0
    for last, more, count in db.columns(
        Event, "seq size count", task=task_id, seq__ge=first, order="seq", limit=limit
    ):
        if (size := size + more) > QUICK_BYTES or last + count > after + limit:
            break
    rows = db.find(Event, task=task_id, seq__ge=first, seq__le=last, order="seq")
    return [event for row in rows for event in chunks.unpacked(row) if event.seq > after]


def _wake_hooks(tx: Tx, task_id: str) -> None:
    for hook in tx.find(Hook, task=task_id):
        if not hook.due:
            tx.put(msgspec.structs.replace(hook, due=True))


def fold(events: Iterable[Event], into: Fold | None = None) -> Fold:
    folded = into or Fold()
    for event in events:
        folded.add(decode(event.body), iso(event.at) if event.kind == "message" else "")
    return folded


def load(store: Store, task: Task, *, through: int | None = None, artifacts: bool = True) -> Fold:
    """The task as it stood at an event: by default, the last one that its row knows."""
    last = task.seq if through is None else through
    without: dict[str, Any] = {} if artifacts else {"kind__ne": "artifact"}
    read = store.read if last <= QUICK_EVENTS and task.size <= QUICK_BYTES else store.scan
    rows = read(lambda db: db.find(Event, task=task.id, seq__le=last, order="seq", **without))
    if rows and rows[-1].seq + rows[-1].count > last + 1:
        rows[-1:] = [event for event in chunks.unpacked(rows[-1]) if event.seq <= last]
    return fold(rows)


def committed(store: Store, task_id: str) -> Task:
    task = None if "\0" in task_id else store.read(lambda db: db.get(Task, task_id))
    if task is None:
        raise missing(task_id)
    return task


def missing(task_id: str) -> TaskNotFound:
    return TaskNotFound(f"There is no task {quoted(task_id)}.")


def input_of(tx: Tx, task: Task) -> msgspec.Raw:
    """The message that this turn answers, in JSON."""
    body = memoryview(tx.need(Event, (task.id, task.input)).body)
    return msgspec.Raw(body[len(b'{"message":') : -1])


def message_of(tx: Tx, task: Task) -> a2a.Message:
    return msgspec.json.decode(input_of(tx, task), type=a2a.Message)
