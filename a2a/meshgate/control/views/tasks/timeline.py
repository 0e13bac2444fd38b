"""A task's events, steps, children and questions, on one line of time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

from meshgate.control.views.catalog import View, present
from meshgate.gateway.tasks import event_log
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import ChildCall, Event, Question, Step, Task
from meshgate.wire import a2a, states
from meshgate.wire.text import iso, now_us

MAX_STEPS = 500  # a longer timeline loses its middle
STEP_CHARACTERS = 500

_KEYS_A_QUERY = 512


def of(db: Connection, task: Task, events: Sequence[Event], asked: list[Question], whole: bool) -> list[View]:
    """With `whole`, nothing is cut."""
    steps = sorted(
        [*_events(events), *_journal(db, task), *map(_child, children(db, task)), *_questions(asked)],
        key=itemgetter("at"),
    )
    return [step | {"at": iso(step["at"])} for step in (steps if whole else _cut(steps))]


def children(db: Connection, task: Task) -> list[Task]:
    """The oldest first."""
    ids = (
        sorted({child for (child,) in db.columns(ChildCall, "child", task=task.id)}) if task.children else []
    )
    batches = (ids[start : start + _KEYS_A_QUERY] for start in range(0, len(ids), _KEYS_A_QUERY))
    return sorted((one for batch in batches for one in db.get_many(Task, batch)), key=lambda one: one.created)


def waited(events: Sequence[Event]) -> int:
    """How long it has been `SUBMITTED`, over all its turns and attempts."""
    changes = [(event.at, _state(event)) for event in events if event.kind not in ("artifact", "trace")]
    spans = pairwise([*changes, (now_us(), "")])
    return sum(max(end - start, 0) for (start, state), (end, _) in spans if state == states.SUBMITTED)


def _state(event: Event) -> str:
    update = None if event.kind == "message" else event_log.decode(event.body).status_update
    return update.status.state if update else states.SUBMITTED


def _events(events: Sequence[Event]) -> Iterator[View]:
    for kind, run in groupby(events, lambda event: event.kind):
        alike = list(run)
        yield from [_output(alike)] if kind == "artifact" else map(_event, alike)


def _output(chunks: list[Event]) -> View:
    count = sum(one.count for one in chunks)
    text = "1 chunk" if count == 1 else f"{count:,} chunks"
    return {"at": chunks[0].at, "kind": "output", "text": text, "count": count}


def _event(event: Event) -> View:
    body = event_log.decode(event.body)
    update = body.status_update
    if update and (call := (update.metadata or {}).get(a2a.TRACE_EXTENSION)):
        return {"at": event.at, "kind": "tool", "text": f"{call.get('tool')}: {call.get('status')}"}
    said = update.status.message if update else body.message
    step = {"at": event.at, "kind": "status" if update else "message", "state": _state(event)}
    return step | present(text=said and a2a.text_of(said.parts))


def _journal(db: Connection, task: Task) -> Iterator[View]:
    for kind, name, at, took in db.columns(Step, "kind name at took", task=task.id):
        if kind == "sleep":
            yield {"at": at, "kind": "sleep"}
        else:
            step = {"at": at, "kind": "step", "text": name, "tookMs": took // 1000}
            yield step | present(state=kind == "failed" and states.FAILED)


def _child(child: Task) -> View:
    step = {
        "at": child.created,
        "kind": "child",
        "taskId": child.id,
        "state": child.state,
        "text": child.preset,
    }
    return step | (
        {"tookMs": (child.updated - child.created) // 1000} if child.state in states.TERMINAL else {}
    )


def _questions(asked: list[Question]) -> Iterator[View]:
    """Those put to approvers. One put to the task's caller is among its events."""
    for one in asked:
        yield {"at": one.asked, "kind": "question", "text": one.text, "who": ", ".join(one.shown_to)}
        if one.by:
            yield {
                "at": one.closed,
                "kind": "answer",
                "text": a2a.text_of(one.answer or []),
                "who": one.by.name,
            }


def _cut(steps: list[View]) -> list[View]:
    if len(steps) > MAX_STEPS:
        gap = slice(MAX_STEPS // 2, -MAX_STEPS // 2)
        at, count = steps[gap.start]["at"], len(steps[gap])
        steps[gap] = [{"at": at, "kind": "gap", "text": f"{count:,} more", "count": count}]
    for step in steps:
        if (over := len(step.get("text", "")) - STEP_CHARACTERS) > 0:
            step.update(text=step["text"][:STEP_CHARACTERS], cut=over)
    return steps
