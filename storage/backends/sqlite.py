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
from meshgate.storage.changes import Commit
from meshgate.storage.migrations.local import migrate_sqlite
from meshgate.storage.rows import Setting

T = TypeVar("T")

LOCK_WAIT_SECONDS = 5.0
_DIALECT = Dialect(peewee.SqliteDatabase(None))


class Sqlite(Backend):
    faults = (sqlite3.Error, peewee.DatabaseError, OSError)

    def __init__(self, path: Path, *, synced: bool = True, migrate: bool = True) -> None:
        self._path = path
        self._pragmas = {
            "synchronous": "FULL" if synced else "OFF",
            "fullfsync": int(synced),  # on macOS, a plain fsync stops at the drive's cache
            "wal_autocheckpoint": 4000,
            "journal_size_limit": 64 << 20,
        }
        self._readers: list[Connection] = []
        self._committer = _Committer()
        self._workers = ThreadPool(4)
        try:
            path.touch(0o600)
            migrate_sqlite(self._connect(), path, self.in_thread, wanted=migrate)
            self.writer = self._connect()
            self._prepare()
            self.writer.execute("PRAGMA busy_timeout = 0")  # `begin` waits, with the event loop running
        except self.faults as error:
            cure = "Close the program that has it open" if _is_busy(error) else "Mend it, or restore a backup"
            raise SetupError(f"Cannot open {path}: {error}. {cure}.") from None

    def begin(self) -> list[Commit]:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                self.writer.execute("BEGIN IMMEDIATE")
                return []
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                gevent.sleep(0.01)

    def commit(self, commit: Commit) -> None:
        self._committer.run(partial(self._commit, commit))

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

    def close(self) -> None:
        for connection in (*self._readers, self.writer):
            connection.driver.close()
        self._committer.close()
        self._workers.kill()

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


def _is_busy(error: BaseException) -> bool:
    cause = error.__context__ if isinstance(error, peewee.DatabaseError) else error
    return getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _outcome(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except Exception as error:  # raised in a pool, gevent would also print it
        return error


def _unwrapped(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
