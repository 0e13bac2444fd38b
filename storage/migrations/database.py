"""Migrates a PostgreSQL database, and shuts out the hubs of earlier releases."""

from collections.abc import Callable

import psycopg

from meshgate.errors import SetupError
from meshgate.storage.backends import postgres_feed as feed
from meshgate.storage.backends.connection import Connection
from meshgate.storage.migrations import sql, steps
from meshgate.storage.migrations.progress import Progress, reported
from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import BY_NAME


def migrate_postgres(db: Connection, claim: Callable[[], str]) -> bool:
    """Returns whether there was anything to do. The caller's transaction holds the write lock.

    `claim` shuts out every hub until that ends, or returns those that run.
    """
    if (found := sql.stored_format(db, "The PostgreSQL database")) == FORMAT:
        return False
    if hubs := claim():
        raise SetupError(
            f"The PostgreSQL database must be migrated, but hubs of an earlier release use it ({hubs}). "
            "Stop them all, and then start this one. Nothing was changed."
        )
    try:
        with reported("the PostgreSQL database", found) as progress:
            _migrate_tables(db, found, progress)
    except psycopg.errors.DiskFull:
        raise SetupError(
            "The PostgreSQL server has too little disk for the migration. Nothing was changed. "
            "Give it room for a second copy of the tables `task` and `event`, and start again."
        ) from None
    except (ValueError, psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted) as error:
        raise SetupError(
            f"The PostgreSQL database is damaged: {error}. Nothing was changed. Restore a backup."
        ) from None
    # An earlier hub that was cut off may connect again, and it reads the feed before each write.
    # A gap there makes it restart, and at its start it refuses the new format.
    last = feed.last(db).number
    feed.create(db)
    feed.trim(db, before=last + 1)
    db.execute("INSERT INTO feed VALUES ($1, $2)", (last + 2, b'{"changes":[]}'))
    return True


def _migrate_tables(db: Connection, found: int, progress: Progress) -> None:
    """Rewrites only the tables whose columns or rows change."""
    stored = sql.table_names(db)
    for name, table in BY_NAME.items():
        if name not in stored:
            db.execute(db.dialect.schema(table)[0])
        elif sql.differs(db, table, found):
            sql.rewrite(db, table, found, progress)
        sql.create_indexes(db, table, progress)
    for name in stored - set(BY_NAME):
        if steps.converts(name, found):  # any other is not ours
            db.execute(f'DROP TABLE "{name}"')
