"""Removes a task that has ended, with every row that belongs to it."""

from msgspec.structs import replace

from meshgate.storage import files, rows
from meshgate.storage.tables import Row
from meshgate.storage.transaction import Tx
from meshgate.wire.worker import Details


def remove_task(tx: Tx, task: rows.Task) -> None:
    hooks = tx.find(rows.Hook, task=task.id) if task.hooks else []
    details = [rows.TaskDetails(task.id, Details())] if task.details or task.turn > 1 else []
    for row in (task, *filter(None, [tx.get(rows.Saved, task.id)]), *hooks, *details):
        tx.delete(row)
    tx.purge(rows.Event, task=task.id)
    files.unlink(tx, task.id)
    has: dict[type[Row], object] = {
        rows.Step: task.steps or task.turn > 1,
        rows.ChildCall: task.children,
        rows.Question: task.asked,
        rows.TaskLog: task.logged,
    }
    for kind in filter(has.get, has):
        tx.purge(kind, task=task.id)
    _decrement(tx, tx.need(rows.Tally, (task.inbound, task.owner, task.state)), "count")
    if task.session and (session := tx.get(rows.Session, (task.context_id, task.inbound, task.owner))):
        _decrement(tx, session, "tasks")


def _decrement(tx: Tx, row: Row, count: str) -> None:
    if (left := getattr(row, count) - 1) > 0:
        tx.put(replace(row, **{count: left}))
    else:
        tx.delete(row)
