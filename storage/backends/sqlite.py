"""The default store: SQLite in WAL mode, synced at every commit.

Statements run on the event loop, since they rarely touch the disk and a thread would fight it for the
GIL at each one. The commit, which waits for the disk, runs in a thread.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import gevent
import peewee
from gevent import monkey
from gevent.hub import Waiter
from gevent.threadpool import ThreadPool

from meshgate.errors import SetupError
from meshgate.storage.backends.base import Backend
from meshgate.storage.backends.connection import Connection, Dialect
from meshgate.storage.backends.guards import LocalGuard
from meshgate.storage.changes import Change, Commit
from meshgate.storage.migrations.local import migrate_sqlite
from meshgate.storage.rows import POSITION, FileChunk, Setting
from meshgate.storage.tables import TABLES

T = TypeVar("T")

LOCK_WAIT_SECONDS = 5.0
WATERMARK_SECONDS = 0.25
# The commit that brings the WAL to so many pages copies them to the database, while all other writes wait.
CHECKPOINT_PAGES = 4000  # ordinary writes change the same few pages again and again
FILE_CHECKPOINT_PAGES = 500  # each page of a file is a new one, so these go in smaller steps
_FILE_CHUNKS = TABLES[FileChunk].name
_DIALECT = Dialect(peewee.SqliteDatabase(None))


class Sqlite(Backend):
    faults = (sqlite3.Error, peewee.DatabaseError, OSError)

    def __init__(self, path: Path, guard: LocalGuard | None = None, *, migrate: bool = True) -> None:
        """Without a guard it is a scratch file, and is not synced."""
        self._path, self._guard, synced = path, guard, guard is not None
        self._position, self._advance_at = 0, 0.0
        self._checkpoint_pages = CHECKPOINT_PAGES
        self._pragmas = {
            "synchronous": "FULL" if synced else "OFF",
            "fullfsync": int(synced),  # on macOS, a plain fsync stops at the drive's cache
            "wal_autocheckpoint": CHECKPOINT_PAGES,
            "journal_size_limit": 64 << 20,
        }
        self._readers: list[Connection] = []
        self._committer = _Committer()
        self._workers = ThreadPool(6)
        try:
            if guard:
                self._position = self._stored_position()
                guard.watermark.check(self._position, str(path))
            path.touch(0o600)
            migrate_sqlite(self._connect(), path, self.in_thread, wanted=migrate)
            self.writer = self._connect()
            self._prepare()
            if migrate:  # else it is opened only to be read
                self.writer.execute("DELETE FROM setting WHERE false")  # fails if the file is read-only
            self.writer.execute("PRAGMA busy_timeout = 0")  # `begin` waits, with the event loop running
            if guard:
                guard.watch(path, Path(f"{path.resolve()}-wal"))
        except self.faults as error:
            raise SetupError(f"Cannot open {path}: {error}. {_cure(error)}.") from None

    def begin(self) -> list[Commit]:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                self.writer.execute("BEGIN IMMEDIATE")
                return []
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                gevent.sleep(0.01)

    def commit(self, commit: Commit) -> None:
        if self._guard:
            self._guard.check_files()
        position = self._next_position()
        self._pace_checkpoints(commit)
        self._committer.run(partial(self._commit, commit))
        if self._guard and position:
            self._guard.watermark.write(position)

    def rollback(self) -> None:
        self.writer.driver.rollback()

    def read(self, query: Callable[[Connection], T]) -> T:
        reader = self._readers.pop() if self._readers else self._connect()
        try:
            return query(reader)
        finally:
            self._readers.append(reader)

    def in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return _unwrapped(self._workers.spawn(_outcome, partial(work, *arguments)).get())  # type: ignore[no-any-return]

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        reader = self._connect()
        with closing(reader.driver):
            reader.execute("BEGIN")
            reader.count(Setting)  # the first read fixes the moment
            yield reader

    def is_damage(self, error: Exception) -> bool:
        return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

    def find_damage(self) -> str:
        try:
            with self.snapshot() as fresh:  # another connection may have the pages cached as they were
                verdict: str = fresh.execute("PRAGMA quick_check(1)").fetchone()[0]
            return "" if verdict == "ok" else verdict.splitlines()[-1]
        except self.faults as error:
            if self.is_damage(error):
                return str(error)
            raise

    def close(self) -> None:
        for connection in (*self._readers, self.writer):
            connection.driver.close()
        self._committer.close()
        self._workers.kill()
        if self._guard:
            self._guard.close()

    def _stored_position(self) -> int:
        if not self._path.exists() or not self._path.stat().st_size:  # SQLite would delete its WAL
            return 0
        db = self._connect()
        with closing(db.driver):
            row = db.execute("SELECT 1 FROM sqlite_master").fetchall() and db.get(Setting, POSITION)
        return int(row.value) if row else 0

    def _next_position(self) -> int:
        """What the watermark is to say after this commit, or 0. It costs a page, so most go without."""
        if time.monotonic() < self._advance_at:
            return 0
        self._position, self._advance_at = self._position + 1, time.monotonic() + WATERMARK_SECONDS
        self.writer.apply([Change(TABLES[Setting].name, [Setting(POSITION, str(self._position))])])
        return self._position

    def _pace_checkpoints(self, commit: Commit) -> None:
        has_file = _FILE_CHUNKS in [change.table for change in commit.changes]
        if (pages := FILE_CHECKPOINT_PAGES if has_file else CHECKPOINT_PAGES) != self._checkpoint_pages:
            self.writer.execute(f"PRAGMA wal_autocheckpoint = {pages}").fetchall()
            self._checkpoint_pages = pages

    def _commit(self, commit: Commit) -> None:
        self.writer.driver.commit()

    def _connect(self) -> Connection:
        database: Any = peewee.SqliteDatabase(
            str(self._path),
            self._pragmas,
            timeout=LOCK_WAIT_SECONDS,
            check_same_thread=False,
            cached_statements=512,
        )
        return Connection(database.connection(), _DIALECT)

    def _prepare(self) -> None:
        made = self.writer.execute("SELECT 1 FROM sqlite_master").fetchall()
        # At every start: a copy made by `VACUUM INTO` or `.dump` has lost it.
        if self.writer.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
            raise SetupError(f"SQLite cannot keep a WAL beside {self._path}. Put the home on a local disk.")
        if not made:
            self.writer.execute("BEGIN IMMEDIATE")
            self.writer.create_schema()
            self.writer.driver.commit()


class _Committer:
    """A real thread for one greenlet. Every message waits for it, and a pool hands over more slowly."""

    def __init__(self) -> None:
        self._work: Any = monkey.get_original("queue", "SimpleQueue")()
        self._done = gevent.get_hub().loop.async_()
        self._outcome: object = None
        monkey.get_original("_thread", "start_new_thread")(self._serve, ())

    def run(self, work: Callable[[], None]) -> None:
        waiter: Waiter[None] = Waiter()
        self._done.start(waiter.switch, None)
        self._work.put(work)
        waiter.get()
        self._done.stop()
        _unwrapped(self._outcome)

    def close(self) -> None:
        self._work.put(None)

    def _serve(self) -> None:
        for work in iter(self._work.get, None):
            self._outcome = _outcome(work)
            self._done.send()


def _code(error: BaseException) -> int:
    """SQLite's primary result code, or 0."""
    cause = error.__context__ if isinstance(error, peewee.DatabaseError) else error
    return getattr(cause, "sqlite_errorcode", 0) & 0xFF


def _cure(error: Exception) -> str:
    if _code(error) == sqlite3.SQLITE_BUSY:
        return "Close the program that has it open"
    unwritable = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    if isinstance(error, OSError) or _code(error) in unwritable:
        return "Let the hub's user write to the file and its folder, on a disk that is not full or read-only"
    if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return "It is damaged, and nothing was changed. Restore a backup: meshgate restore --replace BACKUP"
    return "If it is damaged, restore a backup with `meshgate restore --replace BACKUP`"


def _outcome(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except Exception as error:  # raised in a pool, gevent would also print it
        return error


def _unwrapped(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
