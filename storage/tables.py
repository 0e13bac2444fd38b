"""Declares a table from its row type: one Peewee model, and what the hub keeps of it in memory."""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast, get_origin

import msgspec
import peewee
from msgspec import Raw

Key = Any  # a column's value, or a tuple of several


class Row(msgspec.Struct, frozen=True, gc=False):
    """Rows never change. To update one, put a `replace`d copy."""


R = TypeVar("R", bound=Row)
Grouping = Callable[[Any], Hashable]

_COLUMNS: dict[Any, type[peewee.Field]] = {
    str: peewee.TextField,
    int: peewee.BigIntegerField,
    bool: peewee.BooleanField,
    bytes: peewee.BlobField,
}


@dataclass(eq=False)
class Table:
    """A table. Decorate its row type with it, as `@table(name, key, ...)`."""

    name: str
    primary_key: str  # column names with spaces between, as each index is
    indexes: Sequence[str] = ()
    resident: bool | str = False  # keep every row in memory, or those in which the named flag is set
    groups: dict[str, Grouping] = field(default_factory=dict)  # of resident rows; an empty value joins none
    order: str = ""  # a group keeps its order of arrival, which after a start is this column's

    def __call__(self, kind: type[R]) -> type[R]:
        self.kind: type[Row] = kind
        self.key = tuple(self.primary_key.split())
        self.key_of: Callable[[Any], Key] = operator.attrgetter(*self.key)
        self.flags: list[int] = []  # the positions of its booleans
        self.blobs: list[int] = []  # and of what is stored as JSON
        self.binary: list[str] = []  # the names of its columns of plain bytes
        self._readers: list[tuple[int, Callable[[Any], Any]]] = []
        self.columns: dict[str, Any] = {}
        for place, column in enumerate(msgspec.structs.fields(kind)):
            plain = str if get_origin(column.type) is Literal else column.type
            self.columns[column.name] = _COLUMNS.get(plain, peewee.BlobField)()
            if plain is bool:
                self.flags.append(place)
                self._readers.append((place, bool))
            elif plain is bytes:
                self.binary.append(column.name)
            elif plain not in _COLUMNS:
                self.blobs.append(place)
                self._readers.append((place, plain if plain is Raw else msgspec.json.Decoder(plain).decode))
        meta = type("Meta", (), {"table_name": self.name, "primary_key": peewee.CompositeKey(*self.key)})
        self.model = cast(Any, type(kind.__name__, (peewee.Model,), {**self.columns, "Meta": meta}))
        for index in self.indexes:
            self.model.add_index(*self.named(index))
        if isinstance(self.resident, str):
            self.model.add_index(self.columns[self.resident], where=self.is_resident())
        TABLES[kind] = BY_NAME[self.name] = self
        return kind

    def named(self, names: str) -> list[Any]:
        """Peewee's columns for names with spaces between. A `-` before one sorts it in reverse."""
        return [self.columns[one[1:]].desc() if one[0] == "-" else self.columns[one] for one in names.split()]

    def is_resident(self) -> Any:
        """Without parameters, so that the query planner can match it to its partial index."""
        return peewee.SQL(f'"{self.resident}"')

    def row(self, stored: Sequence[Any]) -> Any:
        values = list(stored)
        for place, convert in self._readers:
            values[place] = convert(values[place])
        return self.kind(*values)

    def rows(self, stored: Sequence[Sequence[Any]]) -> Iterator[Row]:
        """Many rows to keep in memory. Equal values, such as the name of an inbound, become one object."""
        readers, columns = dict(self._readers), []
        for place, values in enumerate(zip(*stored, strict=True)):
            shared = {value: value for value in set(values)}
            if convert := readers.get(place):
                shared = {value: convert(value) for value in shared}
            columns.append(map(shared.__getitem__, values))
        return map(self.kind, *columns)


TABLES: dict[type[Row], Table] = {}
BY_NAME: dict[str, Table] = {}
table = Table
