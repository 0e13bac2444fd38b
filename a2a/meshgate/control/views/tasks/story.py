"""One task in full: what was said, how long it waited, what it asks, what it logged, and its descendants."""

from collections import deque
from collections.abc import Sequence

import msgspec

from meshgate.control.core import Core
from meshgate.control.views.catalog import View, present
from meshgate.control.views.tasks import files, lists, search, timeline
from meshgate.gateway.tasks import event_log
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event, Question, Task, TaskLog
from meshgate.wire import a2a, states
from meshgate.wire.text import iso

MAX_DESCENDANTS = 2000  # in a tree


def one(core: Core, task_id: str, *, whole: bool = False) -> View:
    """`task_id` may be a short id or an error id. With `whole`, the timeline is not cut."""
    task = search.need(core, task_id)

    def read(db: Connection) -> View:
        events = db.find(Event, task=task.id, seq__le=task.seq, order="seq")
        status, put = _status_parts(events), [one for one in db.find(Question, task=task.id) if one.to]
        to_caller = [question(task, a2a.text_of(status))] if task.state in states.INTERRUPTED else []
        more = present(
            detail=task.detail,
            files=list(files.listed(db, events)),
            statusParts=msgspec.to_builtins(status),
            questions=[*to_caller, *(approval(one) for one in put if one.open)],
            logs=_logs(db, task),
        )
        more |= {
            "timeline": timeline.of(db, task, events, put, whole),
            "waitedMs": timeline.waited(events) // 1000,
        }
        return lists.row(task, events) | more

    return core.store.scan(read)


def tree(core: Core, task_id: str) -> View:
    """The task and its descendants, with their logs. Where it is cut, `moreChildren` counts the rest."""
    root = search.need(core, task_id)

    def read(db: Connection) -> View:
        top, room = _node(db, root), MAX_DESCENDANTS
        pending = deque([(root, top)])
        while pending:
            task, node = pending.popleft()
            every = timeline.children(db, task)
            taken = [(child, _node(db, child)) for child in every[:room]]
            node |= present(children=[below for _, below in taken], moreChildren=len(every) - len(taken))
            pending += taken
            room -= len(taken)
        return top

    return core.store.search(read)


def as_a2a(core: Core, task_id: str) -> a2a.Task:
    """As `GetTask` gives it."""
    return event_log.load(core.store, event_log.committed(core.store, task_id)).task()


def question(task: Task, text: str) -> View:
    """What an interrupted task asks its caller. Its next question will have another id."""
    asked = {"id": f"{task.id}.{task.run}", "taskId": task.id, "agent": task.preset}
    return asked | {"text": text, "askedAt": iso(task.updated)}


def approval(put: Question) -> View:
    """What a durable turn asks others than its caller."""
    asked = {"id": put.id, "taskId": put.task, "agent": put.agent}
    return asked | {"text": put.text, "askedAt": iso(put.asked), "to": put.shown_to}


def _node(db: Connection, task: Task) -> View:
    node = {"taskId": task.id, "preset": task.preset, "state": task.state}
    times = {"createdAt": iso(task.created), "updatedAt": iso(task.updated)}
    return node | times | present(statusText=task.status_text, logs=_logs(db, task))


def _logs(db: Connection, task: Task) -> list[View]:
    found = db.find(TaskLog, task=task.id, order="place") if task.logged else []
    return [{"at": iso(one.at), "level": one.level, "text": one.text} for one in found]


def _status_parts(events: Sequence[Event]) -> list[a2a.Part]:
    last = next((event for event in reversed(events) if event.kind not in ("artifact", "trace")), None)
    update = event_log.decode(last.body).status_update if last else None
    return update.status.message.parts if update and update.status.message else []
