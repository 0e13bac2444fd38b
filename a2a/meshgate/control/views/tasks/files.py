"""The files that a task's events hold. A `url` part is not one of them: the hub never fetches it."""

import re
from collections.abc import Iterable, Iterator

from meshgate.control.core import Core
from meshgate.control.views import paging
from meshgate.control.views.catalog import View
from meshgate.errors import NotFound
from meshgate.gateway.tasks import event_log
from meshgate.storage.rows import Event
from meshgate.wire import a2a, content
from meshgate.wire.text import quoted

_MAY_HOLD_ONE = re.compile(b'"raw"').search
_LARGEST = 10**9 - 1


def listed(events: Iterable[Event]) -> Iterator[View]:
    for event in events:
        for place, part in _files(event).items():
            sender = "caller" if event.kind == "message" else "agent"
            size = len(part.raw or b"")
            yield {"name": _name(part), "bytes": size, "from": sender, "event": event.seq, "part": place}


def one(core: Core, query: paging.Query) -> tuple[str, bytes]:
    """The name and content of the file that `id`, `event` and `part` point to."""
    task_id = paging.text(query, "id", required=True)
    seq, place = (paging.number(query, name, 0, 0, _LARGEST) for name in ("event", "part"))
    event = core.store.scan(lambda db: db.get(Event, (task_id, seq)))
    part = _files(event).get(place) if event else None
    if part is None:
        raise NotFound(f"The task {quoted(task_id)} has no such file. It may have been pruned.")
    return _name(part), part.raw or b""


def _files(event: Event) -> dict[int, a2a.Part]:
    """By their places among its parts."""
    if not _MAY_HOLD_ONE(memoryview(event.body)):
        return {}
    body = event_log.decode(event.body)
    said = body.status_update.status.message if body.status_update else body.message
    holder = body.artifact_update.artifact if body.artifact_update else said
    return {place: part for place, part in enumerate(holder.parts if holder else ()) if part.raw is not None}


def _name(part: a2a.Part) -> str:
    return content.safe_name(part.filename)
