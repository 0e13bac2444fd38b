"""Packs the streamed text of format 1, which had a row for each chunk."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from meshgate.storage import chunks
from meshgate.storage.changes import Change
from meshgate.storage.rows import Event
from meshgate.storage.tables import TABLES

OPEN_ROWS = 2000  # events come as they were written, so those of streams that ran together are mixed

EVENTS = TABLES[Event]


def packed(changes: Iterable[Change], found: int) -> Iterator[Change]:
    """For changes that only put rows, which were stored in the format `found`."""
    open_rows = OrderedDict[str, Event]()  # by task: its last row, which more text may join
    for change in changes:
        if found == 1 and change.table == EVENTS.name:
            change.put = [row for event in change.put for row in _closed_by(event, open_rows)]
        yield change
    if open_rows:
        yield Change(EVENTS.name, list(open_rows.values()))


def _closed_by(event: Event, open_rows: OrderedDict[str, Event]) -> Iterator[Event]:
    if last := open_rows.pop(event.task, None):
        if longer := chunks.joined(last, event):
            event = longer
        else:
            yield last
    if event.kind != "artifact" or event.size > chunks.MAX_BYTES:
        yield event
        return
    open_rows[event.task] = event
    if len(open_rows) > OPEN_ROWS:
        yield open_rows.popitem(last=False)[1]
