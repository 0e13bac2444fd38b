"""Tasks as operators see them: a page of light rows, or one in full with its timeline."""

from collections.abc import Sequence
from itertools import groupby

import msgspec

from meshgate.control.core import Core
from meshgate.control.views import paging, task_files
from meshgate.control.views.catalog import View, present
from meshgate.errors import BadRequest, NotFound
from meshgate.gateway.tasks import event_log, listing
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event, Task
from meshgate.wire import a2a, states
from meshgate.wire.text import iso, quoted

LIGHT_BYTES = 4096  # a list leaves out a message, or an output, that is bigger
LIGHT_EVENTS = 32
MAX_STEPS = 500  # a longer timeline loses its middle
STEP_CHARACTERS = 500

_STATES = {spelling: state for state in states.ALL for spelling in (state.lower(), states.plain(state))}


def page(core: Core, query: paging.Query) -> View:
    """`tasks`, `taskTotal` and `taskNextOffset`."""
    wanted, state = paging.Page.of(query, "task"), _state(query.get("taskState", ""))
    where = present(
        context_id=paging.text(query, "taskContextId"), inbound=paging.text(query, "taskServerId")
    )
    tasks = listing.newest(core.store, wanted.limit, offset=wanted.offset, state=state, **where)
    total = listing.total(core.store, state=state, **where)
    events = core.store.read(lambda db: [_light_events(db, task) for task in tasks])
    return {
        "tasks": list(map(_row, tasks, events)),
        "taskTotal": total,
        "taskNextOffset": wanted.next_offset(total),
    }


def one(core: Core, task_id: str) -> View:
    task = core.store.read(lambda db: db.get(Task, task_id))
    if task is None:
        raise NotFound(f"There is no task {quoted(task_id)}.")

    def read(db: Connection) -> View:
        events = db.find(Event, task=task.id, seq__le=task.seq, order="seq")
        more = present(detail=task.detail, files=list(task_files.listed(events)))
        return _row(task, events) | more | {"timeline": _timeline(events)}

    return core.store.scan(read)


def _state(given: str) -> a2a.State | None:
    if given and given.lower() not in _STATES:
        choices = ", ".join(sorted(map(states.plain, states.ALL)))
        raise BadRequest(f"taskState: give one of {choices}.", field="taskState")
    return _STATES.get(given.lower())


def _light_events(db: Connection, task: Task) -> list[Event]:
    last = task.seq if task.seq <= LIGHT_EVENTS and task.size <= LIGHT_BYTES else 1
    return db.find(Event, task=task.id, seq__le=last, size__le=LIGHT_BYTES, order="seq")


def _row(task: Task, events: Sequence[Event]) -> View:
    asked = event_log.decode(events[0].body).message if events and events[0].seq == 1 else None
    artifacts = event_log.fold(event for event in events if event.kind == "artifact").task().artifacts
    return {
        "taskId": task.id,
        "contextId": task.context_id,
        "serverId": task.inbound,
        "skill": task.skill,
        "state": task.state,
        "createdAt": iso(task.created),
        "updatedAt": iso(task.updated),
        "parts": msgspec.to_builtins(asked.parts if asked else []),
        "artifacts": msgspec.to_builtins(artifacts or []),
    } | present(
        statusText=task.status_text,
        error=task.error and {"code": task.error, "message": task.status_text},
        preset=task.preset,
        sender=task.sender,
        project=task.project,
        truncated=len(events) < task.seq,
    )


def _timeline(events: Sequence[Event]) -> list[View]:
    steps: list[View] = []
    for kind, run in groupby(events, lambda event: event.kind):
        alike = list(run)
        steps += [_output(alike)] if kind == "artifact" else map(_step, alike)
    if len(steps) > MAX_STEPS:
        gap = slice(MAX_STEPS // 2, -MAX_STEPS // 2)
        steps[gap] = [{"at": steps[gap.start]["at"], "kind": "gap", "text": f"{len(steps[gap]):,} more"}]
    return steps


def _output(chunks: list[Event]) -> View:
    text = "1 chunk" if len(chunks) == 1 else f"{len(chunks):,} chunks"
    return {"at": iso(chunks[0].at), "kind": "output", "text": text}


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
        | present(text=said and a2a.text_of(said.parts)[:STEP_CHARACTERS])
    )
