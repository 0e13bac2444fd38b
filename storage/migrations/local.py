"""Migrates a store in the home, having kept a copy that the earlier release can open."""

import errno
import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import gevent

from meshgate.errors import SetupError
from meshgate.home import sync
from meshgate.storage.backends.base import Backend
from meshgate.storage.backends.connection import Connection
from meshgate.storage.migrations import sql
from meshgate.storage.migrations.progress import Progress, reported
from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import TABLES

SPARE_BYTES = 1 << 20
_COPY_PAGES = 4096  # between reports

log = logging.getLogger("meshgate")


@contextmanager
def keeping_a_copy(store: Path, found: int, copy: Callable[[Path], object]) -> Iterator[None]:
    """`copy` writes the store, a file or a folder, to the path that it is given. The body migrates it."""
    kept = store.with_name(f"format-{found}") / store.name
    drafts = store.with_name(".migrating")
    shutil.rmtree(drafts, ignore_errors=True)
    files = store.iterdir() if store.is_dir() else store.parent.glob(f"{store.name}*")
    needed = 2 * sum(path.stat().st_size for path in files) + SPARE_BYTES
    if (free := shutil.disk_usage(store).free) < needed:
        raise _no_room(store, f"it needs {needed / 1e6:,.0f} MB free, and there are {free / 1e6:,.0f} MB")
    try:
        drafts.mkdir(0o700)
        copy(drafts / store.name)
        for path in (*drafts.rglob("*"), drafts):
            sync(path)
        kept.parent.mkdir(0o700, exist_ok=True)
        if kept.is_dir():  # from a migration that was interrupted, or undone
            kept.rename(drafts / "earlier")
        (drafts / store.name).replace(kept)
        sync(kept.parent)
        sync(store.parent)
        yield
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error):
            raise _no_room(store, "the disk became full") from None
        raise
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
    log.info("The store as it was is in %s. Delete that folder when you are sure.", kept.parent)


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
    with reported(str(folder), found) as progress:
        progress.begin("reading")
        backend.in_thread(replay)
        with keeping_a_copy(folder, found, partial(backend.in_thread, shutil.copytree, folder)):
            progress.begin("writing", sum(map(backend.writer.count, TABLES)))
            for progress.done, _ in enumerate(compact()):
                if not progress.done % 1000:
                    gevent.sleep(0.001)


def migrate_sqlite(db: Connection, path: Path, in_thread: Callable[..., None], *, wanted: bool) -> None:
    """Refuses a newer file, and leaves one that is new or current. Closes `db`."""
    with closing(db.driver):
        made = db.execute("SELECT 1 FROM sqlite_master").fetchall()
        if made and (found := sql.stored_format(db, str(path))) < FORMAT and wanted:
            with reported(str(path), found) as progress, ExitStack() as at_the_end:
                at_the_end.callback(db.driver.interrupt)  # after Ctrl-C, closing would wait for the thread
                in_thread(_migrate_tables, db, path, found, progress)


def _migrate_tables(db: Connection, path: Path, found: int, progress: Progress) -> None:
    """In one transaction. `db` holds the file's exclusive lock from here until it is closed."""

    def copied(_status: int, remaining: int, total: int) -> None:
        progress.done = total - remaining

    def copy(target: Path) -> None:
        progress.begin("keeping a copy", db.execute("PRAGMA page_count").fetchone()[0])
        target.touch(0o600)
        with closing(sqlite3.connect(target)) as other:
            db.driver.backup(other, pages=_COPY_PAGES, progress=copied)

    db.driver.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    progress.begin("checking for damage")
    if damage := quick_check(db):
        raise sqlite3.DatabaseError(f"it is damaged ({damage})")
    with keeping_a_copy(path, found, copy):
        db.execute("BEGIN")
        try:
            sql.migrate(db, found, progress)
        except ValueError as error:
            raise sqlite3.DatabaseError(f"it is damaged ({error})") from None
        progress.begin("committing")
        db.driver.commit()


def quick_check(db: Connection) -> str:
    """The first damage that SQLite finds on reading every page, or nothing."""
    verdict: str = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    return "" if verdict == "ok" else verdict.splitlines()[-1]


def _no_room(store: Path, why: str) -> SetupError:
    return SetupError(
        f"There is too little disk to migrate {store}: {why}. Nothing was changed. "
        "Free some space, or move the home to a larger disk, and start again."
    )
