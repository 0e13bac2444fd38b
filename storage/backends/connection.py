"""The queries, for all three stores. Peewee compiles each shape once; the driver then runs it."""

import copy
import functools
import itertools
import operator
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import peewee
from msgspec.structs import astuple

from meshgate.storage.changes import Change
from meshgate.storage.rows import FORMAT, Setting
from meshgate.storage.tables import BY_NAME, TABLES, Key, R, Row, Table
from meshgate.wire.json import encode

_ROWS_AT_ONCE = (64, 16, 8, 4, 2, 1)
_LOAD_ROWS = 2000
_MAX_VARIABLES = 999  # in a statement, for SQLite before 3.32
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "has": lambda column, value: peewee.fn.REPLACE(column, value, peewee.SQL("''")) != column,
}


class Dialect:
    """Writes SQL for one kind of database. `database` is never connected."""

    def __init__(self, database: peewee.Database) -> None:
        self.is_sqlite = isinstance(database, peewee.SqliteDatabase)
        self._database: Any = database
        self._slot = peewee.SQL(database.param)
        self.select = functools.cache(self._select)
        self.select_keys = functools.cache(self._select_keys)
        self.count = functools.cache(self._count)
        self.upsert = functools.cache(self._upsert)
        self.delete = functools.cache(self._delete)

    def schema(self, table: Table) -> list[str]:
        """The statement that creates the table, and then those for its indexes."""
        statements: list[str] = []
        recorder = copy.copy(self._database)
        recorder.execute_sql = lambda sql, _parameters: statements.append(sql)
        peewee.SchemaManager(table.model, recorder).create_all()
        if self.is_sqlite:
            statements[0] = statements[0].replace(" NOT NULL", "")  # see `_upsert`; a row's type has no None
            if not table.blobs and not table.binary:  # it reads a whole row to compare a key
                statements[0] += " WITHOUT ROWID"
        return statements

    def resident(self, table: Table) -> str:
        query = table.model.select()
        return self._sql(query if table.resident is True else query.where(table.is_resident()))

    def _select(self, table: Table, where: tuple[str, ...], order: str, columns: str) -> str:
        query = self._where(table, table.model.select(*table.named(columns)), where)
        return self._sql(query.order_by(*table.named(order)).limit(self._slot))

    def _select_keys(self, table: Table, count: int) -> str:
        return self._sql(table.model.select().where(table.columns[table.key[0]].in_([self._slot] * count)))

    def _count(self, table: Table, where: tuple[str, ...]) -> str:
        return self._sql(self._where(table, table.model.select(peewee.fn.COUNT(peewee.SQL("*"))), where))

    def _upsert(self, table: Table, rows: int) -> str:
        """If a constraint could abort the statement, SQLite would copy each page that it changes to a file.

        A failure rolls the whole transaction back anyway, so `OR FAIL` loses nothing.
        """
        columns = list(table.columns.values())
        insert = table.model.insert_many([[self._slot] * len(columns)] * rows, fields=columns).returning()
        rest = [column for column in columns if column.name not in table.key]
        action, key = "update" if rest else "nothing", table.named(table.primary_key)
        sql = self._sql(insert.on_conflict(action, conflict_target=key, preserve=rest))
        return sql.replace("INSERT", "INSERT OR FAIL", 1) if self.is_sqlite else sql

    def _delete(self, table: Table, where: tuple[str, ...]) -> str:
        return self._sql(self._where(table, table.model.delete(), where))

    def _where(self, table: Table, query: Any, where: tuple[str, ...]) -> Any:
        for condition in where:
            name, _, test = condition.partition("__")
            query = query.where(_TESTS[test](table.columns[name], self._slot))
        return query

    def _sql(self, query: Any) -> str:
        """With PostgreSQL's own placeholders, which psycopg need not parse at each call."""
        numbers, (sql, _) = itertools.count(1), self._database.get_sql_context().sql(query).query()
        return re.sub("%s", lambda _: f"${next(numbers)}", sql)


class Connection:
    """One connection in autocommit mode. A condition is `column=value`, or `column__gt=value` and so on."""

    def __init__(self, driver: Any, dialect: Dialect) -> None:
        self.driver = driver
        self.dialect = dialect

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        return self.driver.execute(sql, parameters)

    def get(self, kind: type[R], key: Key) -> R | None:
        table = TABLES[kind]
        sql = self.dialect.select(table, table.key, "", "")
        found = self.execute(sql, (*key, 1) if type(key) is tuple else (key, 1)).fetchall()
        return table.row(found[0]) if found else None

    def get_many(self, kind: type[R], keys: Sequence[str]) -> list[R]:
        """For a table whose key is one column."""
        table = TABLES[kind]
        count = 1 << (len(keys) - 1).bit_length()  # few shapes, so each stays prepared
        padded = [*keys, *keys[: count - len(keys)]]
        return list(map(table.row, self.execute(self.dialect.select_keys(table, count), padded).fetchall()))

    def find(self, kind: type[R], *, order: str = "", limit: int = 2**62, **where: Any) -> list[R]:
        """`order` is column names with spaces between; a `-` before one reverses it."""
        return list(map(TABLES[kind].row, self.columns(kind, "", order=order, limit=limit, **where)))

    def columns(
        self, kind: type[Row], names: str, *, order: str = "", limit: int = 2**62, **where: Any
    ) -> list[tuple[Any, ...]]:
        sql = self.dialect.select(TABLES[kind], tuple(where), order, names)
        found: list[tuple[Any, ...]] = self.execute(sql, (*where.values(), limit)).fetchall()
        return found

    def count(self, kind: type[Row], **where: Any) -> int:
        sql = self.dialect.count(TABLES[kind], tuple(where))
        return int(self.execute(sql, tuple(where.values())).fetchall()[0][0])

    def each(self, kind: type[R]) -> Iterator[R]:
        """A whole table, a row at a time."""
        table = TABLES[kind]
        return map(
            table.row, self.stream(self.dialect.select(table, (), "", ""), (2**62,), large=bool(table.binary))
        )

    def resident(self, table: Table) -> list[Row]:
        cursor, rows = self.execute(self.dialect.resident(table)), list[Row]()
        while batch := cursor.fetchmany(_LOAD_ROWS):
            rows += table.rows(batch)
        return rows

    def apply(self, changes: Sequence[Change]) -> None:
        cursor = self.driver.cursor()
        for change in changes:
            table = BY_NAME[change.table]
            if change.put:
                self._put(cursor, table, change.put)
            if change.delete:
                keys = [key if type(key) is tuple else (key,) for key in change.delete]
                cursor.executemany(self.dialect.delete(table, table.key), keys)
            if change.purge is not None:
                cursor.execute(self.dialect.delete(table, tuple(change.purge)), tuple(change.purge.values()))

    def create_schema(self) -> None:
        for table in TABLES.values():
            for statement in self.dialect.schema(table):
                self.execute(statement)
        self.apply([Change(TABLES[Setting].name, [Setting("format", str(FORMAT))])])

    def _put(self, cursor: Any, table: Table, rows: list[Row]) -> None:
        """The busiest code in the hub, so it works on whole columns and on many rows a statement."""
        values, width = list(itertools.chain.from_iterable(map(astuple, rows))), len(table.columns)
        # sqlite3 binds an int or a bytearray directly, and looks for an adapter for a bool or for bytes.
        for place in table.blobs:
            values[place::width] = map(bytearray, map(encode, values[place::width]))
        for place in table.flags if self.dialect.is_sqlite else ():
            values[place::width] = map(int, values[place::width])
        start = 0
        for count in _ROWS_AT_ONCE:
            while min(len(values) - start, _MAX_VARIABLES) >= count * width:
                cursor.execute(self.dialect.upsert(table, count), values[start : start + count * width])
                start += count * width

    def stream(
        self, sql: str, parameters: Sequence[Any] = (), *, large: bool = False
    ) -> Generator[Sequence[Any]]:
        """Rows one by one. `large` ones are fetched few at a time."""
        yield from self.execute(sql, parameters)
