"""What agents have done for a project goes when the project does."""

from meshgate.gateway.executors.worker_slots import tell_worker
from meshgate.gateway.tasks.lifecycle import Lifecycle, session_of
from meshgate.storage.rows import Task, Worker
from meshgate.storage.task_removal import remove_task
from meshgate.storage.transaction import Tx
from meshgate.wire import worker


def delete(lifecycle: Lifecycle, tx: Tx, project: str) -> None:
    """Cancels the tasks that wait, and removes all of them, with their children, conversations and files."""
    task_ids = [task.id for task in tx.find(Task, project=project)]
    lifecycle.cancel_all(tx, task_ids)
    for task_id in task_ids:
        task = tx.need(Task, task_id)
        if session := session_of(tx, task):
            tell_worker(tx, tx.get(Worker, session.worker), worker.CloseSession(session.id))
        remove_task(tx, task)
