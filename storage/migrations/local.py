"""Migrates a store in the home. The new one is written beside the old, and one rename puts it in place."""

import errno
import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import gevent

from meshgate.errors import SetupError
from meshgate.home import sync
from meshgate.storage.backends.base import Backend
from meshgate.storage.backends.connection import Connection
from meshgate.storage.migrations import sql, streams
from meshgate.storage.migrations.progress import Progress, reported
from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import TABLES, Table

SPARE_BYTES = 1 << 20
# The free disk that a migration needs, as a multiple of the store's size.
SQLITE_ROOM = 2
JSON_ROOM = 6  # most of it for the scratch index, whose WAL holds the old rows and the new

log = logging.getLogger("meshgate")


def open_json(
    backend: Backend,
    folder: Path,
    found: int,
    replay: Callable[[], None],
    compact: Callable[[], Iterator[None]],
) -> None:
    """Replays the files. That converts old rows, so a migration is a compaction, and ends with its rename."""
    if found == FORMAT:
        replay()
        return

    def prepare() -> None:
        progress.begin("reading")
        replay()
        backend.writer.execute("BEGIN")
        sql.rewrite(backend.writer, streams.EVENTS, found, progress)
        sql.create_indexes(backend.writer, streams.EVENTS, progress)
        backend.writer.driver.commit()
        backend.writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()  # frees the room for the copy
        progress.begin("keeping a copy")
        (copy := drafts / folder.name).mkdir(0o700)
        for path in filter(Path.is_file, folder.iterdir()):  # `copytree` would hide that the disk is full
            sync(Path(shutil.copy2(path, copy)))
        sync(copy)
        _keep(copy, found)

    with reported(str(folder), found) as progress, _drafts_beside(folder, found, JSON_ROOM) as drafts:
        backend.in_thread(prepare)
        progress.begin("writing", sum(map(backend.writer.count, TABLES)))
        for progress.done, _ in enumerate(compact()):
            if not progress.done % 1000:
                gevent.sleep(0.001)


def migrate_sqlite(db: Connection, path: Path, in_thread: Callable[..., None], *, wanted: bool) -> None:
    """Refuses a newer file, and leaves one that is new or current. Closes `db`."""
    with closing(db.driver):
        if sql.table_names(db) and (found := sql.stored_format(db, str(path))) < FORMAT and wanted:
            with reported(str(path), found) as progress:
                in_thread(_replace_file, db, path.resolve(), found, progress)


def _replace_file(old: Connection, path: Path, found: int, progress: Progress) -> None:
    """Every row is read, so damage cannot pass. `old` holds the file's exclusive lock until it is closed."""
    old.driver.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    with _drafts_beside(path, found, SQLITE_ROOM) as drafts:
        draft = drafts / "draft"
        draft.touch(0o600)
        new = Connection(sqlite3.connect(draft, isolation_level=None), old.dialect)
        with closing(new.driver):
            new.driver.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
            stored = sql.stored_tables(old)
            for table in TABLES.values():
                new.execute(new.dialect.schema(table)[0])
                if table in stored:
                    _fill(new, old, table, found, progress)
                sql.create_indexes(new, table, progress)
            new.execute("COMMIT")
        progress.begin("syncing")
        sync(draft)
        old.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()  # so the old file is whole without its WAL
        (drafts / path.name).hardlink_to(path)
        _keep(drafts / path.name, found)
        draft.replace(path)
        sync(path.parent)


def _fill(new: Connection, old: Connection, table: Table, found: int, progress: Progress) -> None:
    if sql.differs(old, table, found):
        try:
            for change in sql.converted(old, table, table.name, found, progress):
                new.apply([change])
        except ValueError as error:
            raise sqlite3.DatabaseError(f"it is damaged ({error})") from None
        return
    progress.begin(f"copying the table {table.name}", old.count(table.kind))
    columns = ", ".join(f'"{column}"' for column in table.columns)
    rows = old.execute(f'SELECT {columns} FROM "{table.name}"')
    insert = f'INSERT INTO "{table.name}" VALUES ({", ".join("?" * len(table.columns))})'
    while copied := new.driver.executemany(insert, islice(rows, 10_000)).rowcount:
        progress.done += copied


@contextmanager
def _drafts_beside(store: Path, found: int, room: int) -> Iterator[Path]:
    """A folder to work in, once the disk is seen to have room. `store` is a file or a folder."""
    drafts = store.with_name(".migrating")
    shutil.rmtree(drafts, ignore_errors=True)
    files = store.iterdir() if store.is_dir() else store.parent.glob(f"{store.name}*")
    needed = room * sum(path.stat().st_size for path in files) + SPARE_BYTES
    if (free := shutil.disk_usage(store).free) < needed:
        raise _no_room(store, f"it needs {needed / 1e6:,.0f} MB free, and there are {free / 1e6:,.0f} MB")
    try:
        drafts.mkdir(0o700)
        yield drafts
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error):
            raise _no_room(store, "the disk became full") from None
        raise
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
    log.info("The store as it was is in %s. Delete that folder when you are sure.", _kept_in(drafts, found))


def _kept_in(drafts: Path, found: int) -> Path:
    return drafts.with_name(f"format-{found}")


def _keep(copy: Path, found: int) -> None:
    """Moves a whole copy of the old store out of the drafts, for the earlier release to open if need be."""
    kept = _kept_in(copy.parent, found) / copy.name
    kept.parent.mkdir(0o700, exist_ok=True)
    if kept.exists():  # from a migration that was interrupted, or undone
        kept.rename(copy.with_name("earlier"))
    copy.rename(kept)
    sync(kept.parent)
    sync(kept.parent.parent)


def _no_room(store: Path, why: str) -> SetupError:
    return SetupError(
        f"There is too little disk to migrate {store}: {why}. Nothing was changed. "
        "Free some space, or move the home to a larger disk, and start again."
    )
