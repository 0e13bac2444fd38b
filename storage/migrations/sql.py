"""Reads the tables of an SQL database in whatever format they have, and converts them."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from msgspec import Raw

from meshgate.storage.backends.connection import Connection
from meshgate.storage.changes import Change
from meshgate.storage.migrations import steps, streams
from meshgate.storage.migrations.progress import Progress
from meshgate.storage.rows import FORMAT, Setting
from meshgate.storage.tables import BY_NAME, Row, Table

BATCH_ROWS = 500
BATCH_BYTES = 4 << 20

_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
_POSTGRES_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


def stored_format(db: Connection, store: str) -> int:
    """The database's format, if this release can read it. `store` names it in the error."""
    stored = db.get(Setting, "format")
    steps.check_format(found := int(stored.value) if stored and stored.value.isdecimal() else 0, store)
    return found


def table_names(db: Connection) -> set[str]:
    return {name for (name,) in db.execute(_SQLITE_TABLES if db.dialect.is_sqlite else _POSTGRES_TABLES)}


def stored_tables(db: Connection) -> list[Table]:
    """Those of today's tables that the database has. One of an earlier format lacks some."""
    names = table_names(db)
    return [table for table in BY_NAME.values() if table.name in names]


def every_row(db: Connection) -> Iterator[Row]:
    """All that is stored, in today's format even if the database has an earlier one."""
    found = stored_format(db, "The store")
    for table in stored_tables(db):
        if found == FORMAT:
            yield from db.each(table.kind)
        else:
            for change in converted(db, table, table.name, found, Progress()):
                yield from change.put


def differs(db: Connection, table: Table, found: int) -> bool:
    """Whether a stored table has other columns than today's, or rows that a step changes."""
    return steps.converts(table.name, found) or set(_column_names(db, table.name)) != set(table.columns)


def converted(db: Connection, table: Table, name: str, found: int, progress: Progress) -> Iterator[Change]:
    """Today's rows for those stored under `name`. Raises `ValueError` for one that is damaged."""

    def upgraded() -> Iterator[Change]:
        (count,) = db.execute(f'SELECT count(*) FROM "{name}"').fetchone()
        progress.begin(f"converting the table {table.name}", count)
        with closing(_stored_rows(db, table, name)) as batches:
            for batch in batches:
                yield Change(table.name, steps.upgrade(table.name, batch, found))
                progress.done += len(batch)

    return streams.packed(upgraded(), found)


def rewrite(db: Connection, table: Table, found: int, progress: Progress) -> None:
    """Converts a table in place, inside the caller's transaction. Its indexes are left to the caller."""
    old = f"{table.name}_format_{found}"
    db.execute(f'ALTER TABLE "{table.name}" RENAME TO "{old}"')
    if not db.dialect.is_sqlite:  # which frees its name for the new table's
        db.execute(f'ALTER TABLE "{old}" DROP CONSTRAINT IF EXISTS "{table.name}_pkey"')
    db.execute(db.dialect.schema(table)[0])
    for change in converted(db, table, old, found, progress):
        db.apply([change])
    db.execute(f'DROP TABLE "{old}"')


def create_indexes(db: Connection, table: Table, progress: Progress) -> None:
    progress.begin(f"indexing the table {table.name}")
    for statement in db.dialect.schema(table)[1:]:
        db.execute(statement)


def _column_names(db: Connection, table: str) -> list[str]:
    return [column[0] for column in db.execute(f'SELECT * FROM "{table}" LIMIT 0').description]


def _stored_rows(db: Connection, table: Table, name: str) -> Generator[list[dict[str, Any]]]:
    """Batches of rows with whatever columns they have, as `steps.upgrade` takes them."""
    names, batch, size = _column_names(db, name), [], 0
    with closing(db.stream(f'SELECT * FROM "{name}"', large=bool(table.binary))) as rows:
        for values in rows:
            batch.append(row := dict(zip(names, values, strict=True)))
            for column, value in row.items():
                if type(value) is bytes:
                    row[column] = value if column in table.binary else Raw(value)
                    size += len(value)
            if len(batch) >= BATCH_ROWS or size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    yield batch
