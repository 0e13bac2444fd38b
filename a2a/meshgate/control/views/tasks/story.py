"""One task in full: what was said, how long it waited, what it asks, and its timeline."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import msgspec

from meshgate.control.core import Core
from meshgate.control.views.catalog import View, present
from meshgate.control.views.tasks import files, lists, search
from meshgate.gateway.tasks import event_log
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event, Task
from meshgate.wire import a2a, states
from meshgate.wire.text import iso, now_us

MAX_STEPS = 500  # a longer timeline loses its middle
STEP_CHARACTERS = 500


def one(core: Core, task_id: str, *, whole: bool = False) -> View:
    """`task_id` may be a short id or an error id. With `whole`, the timeline is not cut."""
    task = search.need(core, task_id)

    def read(db: Connection) -> View:
        events = db.find(Event, task=task.id, seq__le=task.seq, order="seq")
        status, steps = _status_parts(events), _steps(events)
        more = present(
            detail=task.detail,
            files=list(files.listed(events)),
            statusParts=msgspec.to_builtins(status),
            questions=task.state in states.INTERRUPTED and [question(task, a2a.text_of(status))],
        )
        timeline = {"timeline": steps if whole else _cut(steps), "waitedMs": _waited(events) // 1000}
        return lists.row(task, events) | more | timeline

    return core.store.scan(read)


def as_a2a(core: Core, task_id: str) -> a2a.Task:
    """As `GetTask` gives it."""
    return event_log.load(core.store, event_log.committed(core.store, task_id)).task()


def question(task: Task, text: str) -> View:
    """What an interrupted task asks its caller. Its next question will have another id."""
    return {
        "id": f"{task.id}.{task.turn}",
        "taskId": task.id,
        "agent": task.preset,
        "text": text,
        "askedAt": iso(task.updated),
    }


def _status_parts(events: Sequence[Event]) -> list[a2a.Part]:
    last = next((event for event in reversed(events) if event.kind not in ("artifact", "trace")), None)
    update = event_log.decode(last.body).status_update if last else None
    return update.status.message.parts if update and update.status.message else []


def _waited(events: Sequence[Event]) -> int:
    """How long it has been `SUBMITTED`, over all its turns and attempts."""
    changes = [(event.at, _state(event)) for event in events if event.kind not in ("artifact", "trace")]
    spans = pairwise([*changes, (now_us(), "")])
    return sum(max(end - start, 0) for (start, state), (end, _) in spans if state == states.SUBMITTED)


def _state(event: Event) -> str:
    update = None if event.kind == "message" else event_log.decode(event.body).status_update
    return update.status.state if update else states.SUBMITTED


def _steps(events: Sequence[Event]) -> list[View]:
    steps: list[View] = []
    for kind, run in groupby(events, lambda event: event.kind):
        alike = list(run)
        steps += [_output(alike)] if kind == "artifact" else map(_step, alike)
    return steps


def _cut(steps: list[View]) -> list[View]:
    if len(steps) > MAX_STEPS:
        gap = slice(MAX_STEPS // 2, -MAX_STEPS // 2)
        count = len(steps[gap])
        steps[gap] = [
            {"at": steps[gap.start]["at"], "kind": "gap", "text": f"{count:,} more", "count": count}
        ]
    for step in steps:
        if (over := len(step.get("text", "")) - STEP_CHARACTERS) > 0:
            step.update(text=step["text"][:STEP_CHARACTERS], cut=over)
    return steps


def _output(chunks: list[Event]) -> View:
    text = "1 chunk" if len(chunks) == 1 else f"{len(chunks):,} chunks"
    return {"at": iso(chunks[0].at), "kind": "output", "text": text, "count": len(chunks)}


def _step(event: Event) -> View:
    body = event_log.decode(event.body)
    update, step = body.status_update, {"at": iso(event.at)}
    if update and update.metadata:
        call = update.metadata[a2a.TRACE_EXTENSION]
        return step | {"kind": "tool", "text": f"{call.get('tool')}: {call.get('status')}"}
    said = update.status.message if update else body.message
    return (
        step
        | {"kind": "status" if update else "message"}
        | {"state": update.status.state if update else states.SUBMITTED}
        | present(text=said and a2a.text_of(said.parts))
    )
