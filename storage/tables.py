"""Declares a table from its row type: one Peewee model, and what the hub keeps of it in memory."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, TypeVar, cast, get_origin

import msgspec
import peewee

Key = Any  # a column's value, or a tuple of several


class Row(msgspec.Struct, frozen=True, gc=False):
    """Rows never change. To update one, put a `replace`d copy."""


R = TypeVar("R", bound=Row)
Grouping = Callable[[Any], Hashable]

_COLUMNS: dict[Any, type[peewee.Field]] = {
    str: peewee.TextField,
    int: peewee.BigIntegerField,
    bool: peewee.BooleanField,
}


class Table:
    def __init__(
        self,
        kind: type[Row],
        name: str,
        key: tuple[str, ...],
        indexes: Sequence[str],
        resident: bool | str,
        groups: dict[str, Grouping],
        order: str,
    ) -> None:
        self.kind, self.name, self.key, self.groups, self.order = kind, name, key, groups, order
        self.resident = resident
        self.key_of: Callable[[Any], Key] = operator.attrgetter(*key)
        self.flags: list[int] = []  # the places of its booleans
        self.blobs: list[int] = []  # and of what is stored as JSON
        self._readers: list[tuple[int, Callable[[Any], Any]]] = []
        columns: dict[str, Any] = {}
        for place, field in enumerate(msgspec.structs.fields(kind)):
            plain = str if get_origin(field.type) is Literal else field.type
            columns[field.name] = _COLUMNS.get(plain, peewee.BlobField)()
            if plain is bool:
                self.flags.append(place)
                self._readers.append((place, bool))
            elif plain not in _COLUMNS:
                self.blobs.append(place)
                self._readers.append(
                    (place, plain if plain is msgspec.Raw else msgspec.json.Decoder(plain).decode)
                )
        self.columns, self.width = columns, len(columns)
        # Without a rowid, SQLite reads a whole row to compare its key. That suits only small rows.
        meta = {"table_name": name, "primary_key": peewee.CompositeKey(*key), "without_rowid": not self.blobs}
        model = type(kind.__name__, (peewee.Model,), {**columns, "Meta": type("Meta", (), meta)})
        self.model = cast(Any, model)
        for index in indexes:
            self.model.add_index(*(self.column(column) for column in index.split()))
        if isinstance(resident, str):
            self.model.add_index(self.column(resident), where=self.is_resident())

    def column(self, name: str) -> Any:
        return self.columns[name]

    def is_resident(self) -> Any:
        """Without parameters, so that the query planner can match it to its partial index."""
        return peewee.SQL(f'"{self.resident}"')

    def row(self, stored: Sequence[Any]) -> Any:
        values = list(stored)
        for place, convert in self._readers:
            values[place] = convert(values[place])
        return self.kind(*values)


TABLES: dict[type[Row], Table] = {}
BY_NAME: dict[str, Table] = {}


def table(
    name: str,
    key: str,
    *,
    indexes: Sequence[str] = (),
    resident: bool | str = False,
    groups: dict[str, Grouping] | None = None,
    order: str = "",
) -> Callable[[type[R]], type[R]]:
    """`key` and each index are column names with spaces between.

    `resident` keeps every row in memory, or those in which the named flag is set. `groups` index
    the resident rows, leaving out those that give nothing; a group keeps its order of arrival,
    which after a start is that of the column `order`.
    """

    def declare(kind: type[R]) -> type[R]:
        TABLES[kind] = BY_NAME[name] = Table(
            kind, name, tuple(key.split()), indexes, resident, groups or {}, order
        )
        return kind

    return declare
