"""Pages of tasks, as light rows."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gevent
import msgspec

from meshgate.control.core import Core
from meshgate.control.views import paging
from meshgate.control.views.catalog import View, present
from meshgate.errors import BadRequest
from meshgate.gateway.tasks import event_log, listing
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event, Task
from meshgate.wire import a2a, states
from meshgate.wire.json import encode
from meshgate.wire.text import iso

LIGHT_BYTES = 4096  # a list leaves out a message, or an output, that is bigger
LIGHT_EVENTS = 32
PREVIEW_BYTES = 256 << 10  # a bigger message is not read for its preview
PREVIEW_CHARACTERS = 160
SEARCH_TASKS = 5000  # one search by words looks through so many, or for SEARCH_SECONDS
SEARCH_SECONDS = 1.0
SEARCH_BYTES = 1 << 20  # it passes over a message, or an output, that is bigger
SEARCH_EVENTS = 2000

_STATES = {spelling: state for state in states.ALL for spelling in (state.lower(), states.plain(state))}
_BATCH = 50
# A search's thread competes with the event loop for the interpreter. So after each batch it pauses for this
# many times as long as the loop has worked meanwhile: hardly at all on an idle hub, and long on a busy one.
_GIVING_WAY = 15
_LONGEST_PAUSE = 0.25  # seconds


def page(core: Core, query: paging.Query) -> View:
    """`tasks`, `taskTotal` and `taskNextOffset`; and `taskSearched`, after a search by words."""
    wanted = paging.Page.of(query, "task")
    where = present(
        state=_states(query.get("taskState", "")),
        context_id=paging.text(query, "taskContextId"),
        inbound=paging.text(query, "taskServerId"),
        caller_name=paging.text(query, "taskCaller"),
    )
    if words := paging.text(query, "taskSearch").casefold().split():
        before = paging.number(query, "taskBefore", 0, 0, 2**62)
        found, searched = _with_words(core, words, wanted.limit, before, where)
        return {"tasks": rows(core, found), "taskTotal": None, "taskNextOffset": None} | searched
    found = listing.newest(core.store, wanted.limit + 1, offset=wanted.offset, **where)
    return {
        "tasks": rows(core, found[: wanted.limit]),
        # No count is kept for each caller, and counting their tasks would take too long.
        "taskTotal": None if "caller_name" in where else listing.total(core.store, **where),
        "taskNextOffset": wanted.next_offset(wanted.offset + len(found)),
    }


def rows(core: Core, tasks: Sequence[Task]) -> list[View]:
    return core.store.scan(lambda db: [_light_row(db, task) for task in tasks]) if tasks else []


def row(task: Task, events: Sequence[Event]) -> View:
    """With the message and the output that are among `events`."""
    artifacts = event_log.fold(event for event in events if event.kind == "artifact").task().artifacts
    return {
        "taskId": task.id,
        "contextId": task.context_id,
        "serverId": task.inbound,
        "skill": task.skill,
        "state": task.state,
        "createdAt": iso(task.created),
        "updatedAt": iso(task.updated),
        "parts": msgspec.to_builtins(_asked(events)),
        "artifacts": msgspec.to_builtins(artifacts or []),
    } | present(
        statusText=task.status_text,
        error=task.error and {"code": task.error, "message": task.status_text},
        preset=task.preset,
        sender=task.sender,
        caller=task.caller_name,
        parentId=task.parent,
        sessionId=task.session,
        project=task.project,
        ref=task.origin == "mesh" and task.project and f"{task.project}:{task.mesh_sequence}",
        truncated=sum(event.count for event in events) < task.seq,
    )


def _states(given: str) -> list[a2a.State]:
    names = given.lower().split(",") if given else []
    if not _STATES.keys() >= set(names):
        choices = ", ".join(sorted(map(states.plain, states.ALL)))
        raise BadRequest(f"taskState: give one of {choices}.", field="taskState")
    return sorted({_STATES[name] for name in names})


def _light_row(db: Connection, task: Task) -> View:
    last = task.seq if task.seq <= LIGHT_EVENTS and task.size <= LIGHT_BYTES else 1
    events = db.find(Event, task=task.id, seq__le=last, size__le=PREVIEW_BYTES, order="seq")
    light = row(task, [event for event in events if event.size <= LIGHT_BYTES])
    if parts := _asked(events):
        preview = " ".join(map(_as_text, parts))[: PREVIEW_CHARACTERS + 1]
        return light | {"preview": preview[:PREVIEW_CHARACTERS] + "…" * (len(preview) > PREVIEW_CHARACTERS)}
    return light | {"messageBytes": sum(size for (size,) in db.columns(Event, "size", task=task.id, seq=1))}


def _asked(events: Sequence[Event]) -> list[a2a.Part]:
    first = event_log.decode(events[0].body).message if events and events[0].seq == 1 else None
    return first.parts if first else []


def _as_text(part: a2a.Part) -> str:
    if part.text is not None:
        return part.text
    if part.data is not msgspec.UNSET:
        return encode(part.data).decode()
    return f"[{part.filename or part.url or part.media_type or 'file'}]"


def _with_words(
    core: Core, words: list[str], limit: int, before: int, where: dict[str, Any]
) -> tuple[list[Task], View]:
    """The newest tasks that have all the words, and how far the search went."""
    found: list[Task] = []
    looked, deadline = 0, time.monotonic() + SEARCH_SECONDS
    while True:
        began, loop_began = time.monotonic(), time.thread_time()
        query = listing.newest_query(core.store, _BATCH, **where | present(updated__lt=before))
        batch = core.store.search(partial(_judged, query, words, deadline))
        if not batch:
            return found, {"taskSearched": {"tasks": looked}}
        for task, matches in batch:
            if looked and (len(found) >= limit or looked >= SEARCH_TASKS or began > deadline):
                return found, {"taskSearched": {"tasks": looked, "backTo": iso(before), "before": before}}
            looked, before = looked + 1, task.updated
            found += [task] * matches
        gevent.sleep(min((time.thread_time() - loop_began) * _GIVING_WAY, _LONGEST_PAUSE))


def _judged(
    query: Callable[[Connection], list[Task]], words: list[str], deadline: float, db: Connection
) -> list[tuple[Task, bool]]:
    """Whether each has all the words. At the deadline it stops, but not before the first."""
    judged = []
    for task in query(db):
        said = _all_text(db, task)
        judged.append((task, all(word in said for word in words)))
        if time.monotonic() > deadline:
            break
    return judged


def _all_text(db: Connection, task: Task) -> str:
    last = task.seq if task.size <= SEARCH_BYTES else 1
    said = event_log.fold(
        db.find(Event, task=task.id, seq__le=last, size__le=SEARCH_BYTES, order="seq", limit=SEARCH_EVENTS)
    ).task()
    holders: list[a2a.Message | a2a.Artifact] = [*(said.history or ()), *(said.artifacts or ())]
    texts = [_as_text(part) for holder in holders for part in holder.parts]
    return "\n".join([*texts, task.status_text, task.detail]).casefold()
