"""Writes and reads a task's events."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from meshgate.errors import TaskNotFound
from meshgate.storage import notices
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
    """The caller puts the event's number in the task's row."""
    body = encode(event)
    row = tx.put(Event(task.id, task.seq + 1, at, kind, len(body), msgspec.Raw(body)))
    tx.notify(notices.Appended(row))
    if task.hooks:
        tx.later(_wake_hooks, task.id)
    return row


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
    without = {} if artifacts else {"kind__ne": "artifact"}
    read = store.read if last <= QUICK_EVENTS and task.size <= QUICK_BYTES else store.scan
    return fold(read(lambda db: db.find(Event, task=task.id, seq__le=last, order="seq", **without)))  # type: ignore[arg-type]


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
