"""Migrates a PostgreSQL database, and shuts out the hubs of earlier releases."""

import psycopg

from meshgate.errors import SetupError
from meshgate.storage.backends.connection import Connection
from meshgate.storage.migrations import sql
from meshgate.storage.migrations.progress import reported


def migrate_postgres(db: Connection, found: int) -> None:
    """Inside the caller's transaction, which holds the write lock and the lock of running hubs."""
    try:
        with reported("the PostgreSQL database", found) as progress:
            sql.migrate(db, found, progress)
    except psycopg.errors.DiskFull:
        raise SetupError(
            "The PostgreSQL server has too little disk for the migration. Nothing was changed. "
            "Give it room for a second copy of the table `task`, and start again."
        ) from None
    except (ValueError, psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted) as error:
        raise SetupError(
            f"The PostgreSQL database is damaged: {error}. Nothing was changed. Restore a backup."
        ) from None
    # An earlier hub that was cut off may connect again, and it reads the feed before each write.
    # A gap there makes it restart, and at its start it refuses the new format.
    (last,) = db.execute("SELECT coalesce(max(number), 0) FROM feed").fetchone()
    db.execute("DELETE FROM feed")
    db.execute("INSERT INTO feed VALUES ($1, $2)", (last + 2, b'{"changes":[]}'))
