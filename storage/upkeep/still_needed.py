"""What a prune must leave, however old it is, because something unfinished needs it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from meshgate.storage.backends.base import Backend
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import AwaitedReply, ChildCall, Delivery, Hook, Mail, Task
from meshgate.storage.tables import TABLES
from meshgate.storage.transaction import Tx
from meshgate.wire import states
from meshgate.wire.text import now_us

_UNFINISHED = states.ACTIVE | states.INTERRUPTED


class NeededMessages(NamedTuple):
    """The mesh messages that a prune must leave."""

    since: int  # a turn may have yet to read any answer that came since it was queued
    sequences: defaultdict[str, set[int]]  # by project


def task(db: Connection | Tx, finished: Task) -> bool:
    """Whether its webhook has yet to be told, or an ancestor may yet read its result."""
    if finished.hooks and any(hook.due for hook in db.find(Hook, task=finished.id)):
        return True
    ancestors = (db.get(Task, one) for one in {finished.parent, finished.root} if one)
    return any(one and one.state in _UNFINISHED for one in ancestors)


def finished_tasks(db: Connection) -> Iterator[Task]:
    """All for which `task` holds. It costs what is unfinished, not what is stored."""
    due: list[Any] = db.resident(TABLES[Hook])
    suspects = {hook.task for hook in due}
    parents = [one for (one,) in _unfinished(db, "id", children=True)]
    seen = set(parents)
    while parents:
        children = {one for (one,) in db.columns(ChildCall, "child", task=parents.pop())} - seen
        seen |= children
        parents += children
    for task_id in suspects | seen:
        if (one := db.get(Task, task_id)) and one.state not in _UNFINISHED and task(db, one):
            yield one


def messages(backend: Backend) -> NeededMessages:
    """Those that wait for someone, or that an unfinished task answers, awaits a reply to, or may read again.

    It reads one moment, since a message passes from one of these to another.
    """
    sequences = defaultdict[str, set[int]](set)
    with backend.snapshot() as db:
        since, tasks = now_us(), set()
        columns = "id active submitted executor preset project mesh_sequence shared_input answer_sequence"
        for task_id, active, queued, executor, preset, project, *named in _unfinished(db, columns):
            tasks.add(task_id)
            sequences[_history_of(executor, preset, project)].update(named)
            since = min(since, queued) if active else since
        for child in finished_tasks(db):  # its parent reads the answer again at each replay
            sequences[_history_of(child.executor, child.preset, child.project)].add(child.answer_sequence)
        for reply in db.each(AwaitedReply):
            if reply.task in tasks:
                sequences[reply.project].add(reply.sequence)
        for mail in db.each(Mail):
            sequences[mail.project].add(mail.sequence)
        unanswered: list[Any] = db.resident(TABLES[Delivery])
        for run in unanswered:
            sequences[run.project].add(run.first)
    return NeededMessages(since, sequences)


def _history_of(executor: str, preset: str, project: str) -> str:
    """The project that has a task's messages. A member's preset is `mesh:<project>/<name>`."""
    return preset.partition(":")[2].partition("/")[0] if executor == "member" else project


def _unfinished(db: Connection, columns: str, **where: Any) -> Iterator[tuple[Any, ...]]:
    for state in _UNFINISHED:
        yield from db.columns(Task, columns, state=state, **where)
