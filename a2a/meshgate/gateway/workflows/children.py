"""What ties a child to its parent: the wait for its outcome, the lent slot, and their common end."""

from msgspec.structs import replace

from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.gateway.workflows import counts
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event, OpenChild, Task, Timer
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a


def outcome_at(source: Tx | Connection, child_id: str, after: int) -> int:
    """The event at which the child first ended or asked, after the event `after`. 0 if it has not."""
    # `kind__` is the column: `kind` is taken by `find` itself.
    found = source.find(Event, task=child_id, seq__gt=after, kind__="settled", order="seq", limit=1)
    return found[0].seq if found else 0


def lend(tx: Tx, lifecycle: Lifecycle, parent: Task, child_id: str) -> None:
    """The parent begins to wait, so a child may have its slot."""
    if tx.get(OpenChild, (parent.id, child_id)):
        tx.put(OpenChild(parent.id, child_id, lends=True, worker=parent.worker, preset=parent.preset))
        lifecycle.dispatch(tx, parent)


def stop_lending(tx: Tx, parent_id: str) -> None:
    for row in list(tx.live.group(OpenChild, "task", parent_id)):
        tx.put(OpenChild(row.task, row.child))


def wake(tx: Tx, lifecycle: Lifecycle, task_id: str) -> None:
    """Resumes the task if it is suspended. Waking it for nothing is safe: it replays, and waits again."""
    task = tx.get(Task, task_id)
    if task and task.phase == "suspended":
        tx.delete(Timer(task.id, "", 0))
        lifecycle.resume(tx, task)


def turn_settled(lifecycle: Lifecycle, tx: Tx, task: Task, _closing: list[a2a.Part]) -> None:
    if task.children:
        stop_lending(tx, task.id)
    if task.parent and (row := tx.get(OpenChild, (task.parent, task.id))):
        tx.put(replace(row, wakes=False, lends=False))
        if row.wakes:
            wake(tx, lifecycle, task.parent)


def task_ended(lifecycle: Lifecycle, tx: Tx, task: Task) -> None:
    if task.parent and (row := tx.get(OpenChild, (task.parent, task.id))):
        tx.delete(row)
        counts.remove_descendant(tx, task.root)
    if task.children:
        lifecycle.cancel_all(tx, [row.child for row in tx.find(OpenChild, task=task.id)])
