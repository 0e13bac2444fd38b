"""The resident rows: what is small or live is read from memory, not from the database."""

from collections.abc import Callable, Collection, Hashable
from operator import attrgetter
from typing import Any

from meshgate.storage.tables import TABLES, Key, R, Row, Table

_NONE: dict[Key, Any] = {}


class Resident:
    """One table's rows, and their groups."""

    __slots__ = ("_flag", "_groupings", "groups", "rows", "table", "watchers")

    def __init__(self, table: Table) -> None:
        self.table = table
        self.rows: dict[Key, Any] = {}
        self.groups: dict[str, dict[Hashable, dict[Key, Any]]] = {name: {} for name in table.groups}
        self._groupings = [(table.groups[name], groups) for name, groups in self.groups.items()]
        self.watchers: list[Callable[[Any, Any], None]] = []  # told each row as it was, and as it is
        self._flag = attrgetter(table.resident) if isinstance(table.resident, str) else None

    def set(self, key: Key, row: Row | None) -> Any:
        """Puts or removes a row, and returns the one that was there."""
        old = self.rows.get(key)
        if row is not None and (self._flag is None or self._flag(row)):
            self.rows[key] = row
        elif old is None:
            return None
        else:
            row = None
            del self.rows[key]
        for grouping, groups in self._groupings:
            was = old and grouping(old)
            now = row and grouping(row)
            if was and was != now:
                group = groups[was]
                del group[key]
                if not group:
                    del groups[was]
            if now:
                if now in groups:
                    groups[now][key] = row
                else:
                    groups[now] = {key: row}
        for watcher in self.watchers:
            watcher(old, row)
        return old

    def fill(self, rows: list[Row]) -> None:
        for key in list(self.rows):
            self.set(key, None)
        for row in sorted(rows, key=attrgetter(self.table.order)) if self.table.order else rows:
            self.set(self.table.key_of(row), row)


class Memory:
    """Outside a write it may be one unsynced commit ahead, so no acknowledgement is read from it.

    The collections that it returns are live: copy one before changing its rows, or waiting.
    """

    def __init__(self) -> None:
        self.tables = {kind: Resident(table) for kind, table in TABLES.items() if table.resident}

    def get(self, kind: type[R], key: Key) -> R | None:
        return self.tables[kind].rows.get(key)

    def all(self, kind: type[R]) -> Collection[R]:
        return self.tables[kind].rows.values()

    def group(self, kind: type[R], name: str, value: Hashable) -> Collection[R]:
        return self.tables[kind].groups[name].get(value, _NONE).values()

    def groups(self, kind: type[Row], name: str) -> Collection[Any]:
        """The values that have a group."""
        return self.tables[kind].groups[name].keys()

    def watch(self, kind: type[R], watcher: Callable[[R | None, R | None], None]) -> None:
        """Keeps an index of its own in step: with the rows so far, then with each change, from any hub."""
        self.tables[kind].watchers.append(watcher)
        for row in self.all(kind):
            watcher(None, row)

    def first(self, kind: type[R], name: str, value: Hashable) -> R | None:
        return next(iter(self.group(kind, name, value)), None)
