"""The files that a task's events hold, inline or as uploads to this hub. No other URL is ever fetched."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from meshgate.control.core import Core
from meshgate.control.views import paging
from meshgate.control.views.catalog import View
from meshgate.errors import NotFound
from meshgate.gateway.access.principal import ADMIN
from meshgate.gateway.files import links, transfers
from meshgate.gateway.tasks import event_log
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event, StoredFile
from meshgate.wire import content
from meshgate.wire.files import file_id
from meshgate.wire.text import quoted

_MAY_HOLD_ONE = re.compile(b'"(?:raw|url)"').search
_LARGEST = 10**9 - 1


class _File(NamedTuple):
    name: str
    size: int
    source: bytes | StoredFile


def listed(db: Connection, events: Iterable[Event]) -> Iterator[View]:
    for event in events:
        for place, file in _files(db, event).items():
            sender = "caller" if event.kind == "message" else "agent"
            yield {"name": file.name, "bytes": file.size, "from": sender, "event": event.seq, "part": place}


def one(core: Core, query: paging.Query) -> tuple[str, int, Iterable[bytes]]:
    """The name, size and content of the file that `id`, `event` and `part` point to.

    An upload is read from the store a chunk at a time, as its content is iterated.
    """
    task_id = paging.text(query, "id", required=True)
    seq, place = (paging.number(query, name, 0, 0, _LARGEST) for name in ("event", "part"))

    def read(db: Connection) -> _File | None:
        event = db.get(Event, (task_id, seq))
        return _files(db, event).get(place) if event else None

    if (file := core.store.scan(read)) is None:
        raise NotFound(f"The task {quoted(task_id)} has no such file. It may have been pruned.")
    name, size, source = file
    return name, size, [source] if isinstance(source, bytes) else transfers.read(core.store, source, 0, size)


def _files(db: Connection, event: Event) -> dict[int, _File]:
    """By their places among its parts."""
    if not _MAY_HOLD_ONE(memoryview(event.body)):
        return {}
    body = event_log.decode(event.body)
    said = body.status_update.status.message if body.status_update else body.message
    holder = body.artifact_update.artifact if body.artifact_update else said
    found = {}
    for place, part in enumerate(holder.parts if holder else ()):
        if part.raw is not None:
            found[place] = _File(content.safe_name(part.filename), len(part.raw), part.raw)
        elif (wanted := file_id(part.url)) and (upload := links.readable(db, wanted, {ADMIN})):
            found[place] = _File(content.safe_name(part.filename or upload.name), upload.size, upload)
    return found
