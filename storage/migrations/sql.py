"""Migrates the tables of an SQL database in place, inside the caller's transaction."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from msgspec import Raw

from meshgate.storage.backends.connection import Connection
from meshgate.storage.changes import Change
from meshgate.storage.migrations import steps
from meshgate.storage.migrations.progress import Progress
from meshgate.storage.rows import FORMAT, Setting
from meshgate.storage.tables import BY_NAME, Row, Table

BATCH_ROWS = 500
BATCH_BYTES = 4 << 20

_SQLITE_CATALOG = """
    SELECT tbl_name, name FROM sqlite_master WHERE sql IS NOT NULL AND type IN ('table', 'index')"""
_POSTGRES_CATALOG = """
    SELECT tablename, indexname FROM pg_indexes WHERE schemaname = current_schema()"""


def stored_format(db: Connection, store: str) -> int:
    """The database's format, if this release can read it. `store` names it in the error."""
    stored = db.get(Setting, "format")
    steps.check_format(found := int(stored.value) if stored and stored.value.isdecimal() else 0, store)
    return found


def migrate(db: Connection, found: int, progress: Progress) -> None:
    """Rewrites only the tables whose columns or rows change. Raises `ValueError` for a damaged row."""
    catalog = _catalog(db)
    stored = {table for table, _ in catalog}
    for name, table in BY_NAME.items():
        create, *indexes = db.dialect.schema(table)
        if name not in stored:
            db.execute(create)
        elif steps.converts(name, found) or set(column_names(db, name)) != set(table.columns):
            _rewrite(db, table, found, progress)
        progress.begin(f"indexing the table {name}")
        for statement in indexes:
            db.execute(statement)
        for owner, index in catalog:  # any other index is the operator's own, and stays
            ours = owner == name and index.startswith(f"{table.kind.__name__.lower()}_")
            if ours and index != f"{name}_pkey" and not any(f'"{index}"' in one for one in indexes):
                db.execute(f'DROP INDEX IF EXISTS "{index}"')
    for name in stored - set(BY_NAME):
        if steps.converts(name, found):
            db.execute(f'DROP TABLE "{name}"')


def stored_tables(db: Connection) -> list[Table]:
    """Those of today's tables that the database has. One of an earlier format lacks some."""
    names = {table for table, _ in _catalog(db)}
    return [table for table in BY_NAME.values() if table.name in names]


def every_row(db: Connection) -> Iterator[Row]:
    """All that is stored, in today's format even if the database has an earlier one."""
    found = stored_format(db, "The store")
    for table in stored_tables(db):
        if found == FORMAT:
            yield from db.each(table.kind)
        else:
            for batch in stored_rows(db, table, table.name):
                yield from steps.upgrade(table.name, batch, found)


def _catalog(db: Connection) -> list[tuple[str, str]]:
    """Pairs of a table and one of its indexes, or itself."""
    return list(db.execute(_SQLITE_CATALOG if db.dialect.is_sqlite else _POSTGRES_CATALOG))


def column_names(db: Connection, table: str) -> list[str]:
    return [column[0] for column in db.execute(f'SELECT * FROM "{table}" LIMIT 0').description]


def stored_rows(db: Connection, table: Table, name: str) -> Generator[list[dict[str, Any]]]:
    """Batches of the rows stored under `name`, whatever their columns, for `steps.upgrade`."""
    names, batch, size = column_names(db, name), [], 0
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


def _rewrite(db: Connection, table: Table, found: int, progress: Progress) -> None:
    old = f"{table.name}_format_{found}"
    db.execute(f'ALTER TABLE "{table.name}" RENAME TO "{old}"')
    if not db.dialect.is_sqlite:  # which frees its name for the new table's
        db.execute(f'ALTER TABLE "{old}" DROP CONSTRAINT IF EXISTS "{table.name}_pkey"')
    db.execute(db.dialect.schema(table)[0])
    (count,) = db.execute(f'SELECT count(*) FROM "{old}"').fetchone()
    progress.begin(f"converting the table {table.name}", count)
    with closing(stored_rows(db, table, old)) as batches:
        for batch in batches:
            db.apply([Change(table.name, steps.upgrade(table.name, batch, found))])
            progress.done += len(batch)
    db.execute(f'DROP TABLE "{old}"')
