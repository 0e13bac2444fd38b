"""What a write sees: rows by key, with its changes gathered so that a batch costs few statements."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from meshgate.storage.backends.connection import Connection
from meshgate.storage.changes import Change
from meshgate.storage.memory import Memory, Resident
from meshgate.storage.notices import AnyNotice
from meshgate.storage.tables import TABLES, Key, R, Row
from meshgate.wire.text import now_us

Entry = AnyNotice | Callable[[], object]


class Tx:
    """No other write runs while this one does, on any hub.

    A write may be run again, so it has no effect but through its `Tx`. It raises `Refused`
    before its first change where it can, which spares the rest of its batch a second run.
    """

    def __init__(self, connection: Connection, live: Memory, in_thread: Callable[..., Any]) -> None:
        self.live = live
        self.changes: list[Change] = []
        self.outbox: list[Entry] = []
        self.notices: list[AnyNotice] = []
        self.edits = 0
        self._connection = connection
        self._in_thread = in_thread
        self._resident = live.tables
        self._known: defaultdict[type[Row], dict[Key, Any]] = defaultdict(dict)
        self._dirty: defaultdict[type[Row], dict[Key, Row | None]] = defaultdict(dict)
        self._undo: list[tuple[Resident, Key, Row | None]] = []
        self._steps: OrderedDict[tuple[Callable[..., object], tuple[Hashable, ...]], None] = OrderedDict()
        self._now = 0

    def now(self) -> int:
        """The time, never the same twice, so that it also orders rows."""
        self._now = max(now_us(), self._now + 1)
        return self._now

    def get(self, kind: type[R], key: Key) -> R | None:
        row: R | None
        if resident := self._resident.get(kind):
            row = resident.rows.get(key)
            if row is not None or resident.table.resident is True:
                return row
        known: dict[Key, Any] | None = self._dirty.get(kind)
        if known is None or key not in known:
            known = self._known[kind]
        if key not in known:
            known[key] = self._connection.get(kind, key)
        return known[key]  # type: ignore[no-any-return]

    def need(self, kind: type[R], key: Key) -> R:
        """A row that has to be there."""
        row = self.get(kind, key)
        if row is None:
            raise LookupError(f"{kind.__name__} {key!r} is missing from the store")
        return row

    def prefetch(self, kind: type[Row], keys: list[str]) -> None:
        known, key_of = self._known[kind], TABLES[kind].key_of
        for start in range(0, len(keys), 256):
            page = keys[start : start + 256]
            known.update(dict.fromkeys(page))
            known.update({key_of(row): row for row in self._connection.get_many(kind, page)})

    def find(self, kind: type[R], **query: Any) -> list[R]:
        self._flush(kind)
        return self._connection.find(kind, **query)

    def put(self, row: R) -> R:
        kind = type(row)
        key = TABLES[kind].key_of(row)
        dirty = self._dirty[kind]
        if kind in self._resident:
            resident = self._resident[kind]
            old = resident.set(key, row)
            if key not in dirty:  # a big row may be put thousands of times, and only the first is undone
                self._undo.append((resident, key, old))
        dirty[key] = row
        self.edits += 1
        return row

    def delete(self, row: Row) -> None:
        kind = type(self.put(row))  # which counts the edit, and notes how to undo it
        key = TABLES[kind].key_of(row)
        self._dirty[kind][key] = None
        if kind in self._resident:
            self._resident[kind].set(key, None)

    def purge(self, kind: type[Row], **where: Any) -> None:
        """Deletes any number of rows, none of them resident."""
        self._flush(kind)
        self._known.pop(kind, None)
        self.edits += 1
        self.changes.append(Change(TABLES[kind].name, purge=where))
        self._in_thread(self._connection.apply, self.changes[-1:])

    def notify(self, notice: AnyNotice) -> None:
        """Every hub hears it once the commit is synced."""
        self.outbox.append(notice)
        self.notices.append(notice)

    def after(self, action: Callable[[], object]) -> None:
        """Runs on this hub alone once the commit is synced, in order with the notices. It must not block."""
        self.outbox.append(action)

    def later(self, step: Callable[..., object], *arguments: Hashable) -> None:
        """Runs `step(tx, *arguments)` at the end of this batch, once however often it is asked for."""
        self._steps[step, arguments] = None

    def finish(self) -> None:
        while self._steps:
            (step, arguments), _ = self._steps.popitem(last=False)
            step(self, *arguments)
        if self._dirty:
            self._write(list(self._dirty))

    def undo(self) -> None:
        for resident, key, row in reversed(self._undo):
            resident.set(key, row)
        for resident in {resident for resident, _, _ in self._undo if resident.table.order}:
            resident.fill(list(resident.rows.values()))

    def _write(self, kinds: list[type[Row]]) -> None:
        changes = []
        for kind in kinds:
            dirty = self._dirty[kind]
            put = list(filter(None, dirty.values()))
            gone = [key for key, row in dirty.items() if row is None] if len(put) < len(dirty) else []
            changes.append(Change(TABLES[kind].name, put, gone))
        self._connection.apply(changes)
        self.changes += changes

    def _flush(self, kind: type[Row]) -> None:
        if kind in self._dirty:
            self._write([kind])
            self._known[kind].update(self._dirty.pop(kind))
