"""The PostgreSQL store, which several hubs can share.

Writes take turns on one lock, a batch at a time, so they mean just what they mean on one hub. Each
commit also adds a numbered row to the table `feed`, with its notices and its changes to resident
rows. A hub reads the rows that it has not seen, so it misses nothing whatever the bus loses.
"""

import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import gevent.lock
import peewee

from meshgate.errors import BadRequest, SetupError
from meshgate.storage.backends.base import Backend, FellBehind
from meshgate.storage.backends.connection import Connection, Dialect
from meshgate.storage.backends.urls import without_password
from meshgate.storage.changes import Change, Commit, decode_commit
from meshgate.storage.migrations.database import migrate_postgres
from meshgate.storage.migrations.sql import stored_format
from meshgate.storage.tables import BY_NAME
from meshgate.wire.json import encode

try:
    import psycopg
except ImportError:
    raise SetupError("PostgreSQL needs the extra `postgres`, or: pip install 'psycopg[binary]'") from None

T = TypeVar("T")

MAX_READERS = 8
PATIENCE_SECONDS = 5.0  # at the start, for a hub that is stopping to let go of the database
FEED_SECONDS = 60.0  # longer than a silent hub is taken to be alive
_WRITE_LOCK, _HUB_LOCK = 0x6D657368_01, 0x6D657368_02
_OPTIONS: dict[str, Any] = {"connect_timeout": 3, "keepalives_idle": 5, "tcp_user_timeout": 10_000}
# A hub that freezes while it holds the write lock loses its connection, and so the lock.
_WRITER_SETTINGS = "SET idle_in_transaction_session_timeout = '8s'; SET lock_timeout = '10s'"
# A prepared statement keeps the plan that it got while its table was small. Ours all have an index.
_BY_INDEX = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off"
_SYNCED = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
# Compressing a large value takes longer than all else that it costs, and holds the write lock meanwhile.
_UNCOMPRESSED = (("feed", "body"), ("event", "body"), ("message", "body"), ("message", "text"))
_DIALECT = Dialect(peewee.PostgresqlDatabase(None, prefer_psycopg3=True))


class _Connection(Connection):
    """A value that PostgreSQL cannot hold is the fault of one request, and no outage."""

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        try:
            return self.driver.execute(sql, parameters, binary=True)
        except psycopg.DataError as error:
            raise _unfit(error) from None

    def apply(self, changes: Sequence[Change]) -> None:
        try:
            with self.driver.pipeline():
                super().apply(changes)
        except psycopg.DataError as error:
            raise _unfit(error) from None

    def stream(self, sql: str, parameters: Sequence[Any] = ()) -> Generator[Sequence[Any]]:
        with self.driver.cursor("rows") as cursor:
            yield from cursor.execute(sql, parameters)


class Postgres(Backend):
    faults = (psycopg.Error, OSError)

    def __init__(self, url: str, *, shared: bool, migrate: bool = True) -> None:
        self._url, self._shared, self._migrate = url, shared, migrate
        self._readers: list[Connection] = []
        self._reader_slots = gevent.lock.Semaphore(MAX_READERS)
        self._seen: int | None = None
        self._stale = (time.monotonic(), 0)
        try:
            self._prepare()
            self._connect_writer(patience=PATIENCE_SECONDS)
        except psycopg.Error as error:
            cause = without_password(re.sub(r"\s+", " ", str(error)).strip(), url)
            raise SetupError(
                f"Cannot use PostgreSQL at {without_password(url, url)}: {cause}. "
                "Check the setting `storage`."
            ) from None

    def begin(self) -> list[Commit]:
        return self._read_feed(f"BEGIN; SELECT pg_advisory_xact_lock({_WRITE_LOCK}); ")

    def news(self) -> list[Commit]:
        return self._read_feed("")

    def commit(self, commit: Commit) -> None:
        assert self._seen is not None
        resident = [one for one in commit.changes if BY_NAME[one.table].resident and not one.purge]
        with self.writer.driver.pipeline():
            body = encode(Commit(resident, commit.notices))
            self.writer.execute("INSERT INTO feed VALUES ($1, $2)", (self._seen + 1, body))
            if time.monotonic() - self._stale[0] > FEED_SECONDS:
                self.writer.execute("DELETE FROM feed WHERE number < $1", self._stale[1:])
                self._stale = (time.monotonic(), self._seen)
            self.writer.execute("COMMIT")
        self._seen += 1  # if the answer was lost instead, we read our own commit from the feed

    def rollback(self) -> None:
        try:
            self.writer.driver.rollback()
        except psycopg.Error:
            self.writer.driver.close()

    def release(self) -> None:
        self.writer.driver.commit()  # at a rollback, psycopg drops every prepared statement

    def read(self, query: Callable[[Connection], T]) -> T:
        with self._reader_slots:
            while True:
                fresh = not self._readers
                reader = self._connect() if fresh else self._readers.pop()
                try:
                    return query(reader)
                except psycopg.OperationalError:
                    if fresh or not reader.driver.closed:
                        raise
                finally:
                    if reader.driver.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                        self._readers.append(reader)
                    else:
                        reader.driver.close()

    def in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return work(*arguments)  # psycopg yields to gevent while it waits

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        reader = self._connect()
        with reader.driver:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield reader

    def close(self) -> None:
        for connection in (*self._readers, self.writer):
            connection.driver.close()

    def _connect(self) -> Connection:
        given: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(self._url)
        driver = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **(_OPTIONS | given))
        driver.server_cursor_factory = psycopg.RawServerCursor
        driver.prepared_max = 500
        driver.execute(_BY_INDEX)
        return _Connection(driver, _DIALECT)

    def _connect_writer(self, patience: float = 0) -> None:
        writer = self._connect()
        writer.driver.execute(f"{_WRITER_SETTINGS}; {_SYNCED}")
        with ExitStack() as on_failure:
            on_failure.callback(writer.driver.close)
            if holders := _claim(writer, "lock_shared" if self._shared else "lock", patience):
                cure = "To run several, set redis_url on each of them"
                raise psycopg.OperationalError(f"another hub holds this database ({holders}). {cure}")
            stored_format(writer, "The PostgreSQL database")  # a later release may have migrated it
            on_failure.pop_all()
        self.writer = writer

    def _prepare(self) -> None:
        """Creates or migrates the tables, in one transaction."""
        db = self._connect()
        with closing(db.driver):
            db.driver.execute(f"RESET enable_seqscan; BEGIN; SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            if not db.execute("SELECT to_regclass('feed')").fetchone()[0]:
                db.execute("CREATE TABLE feed (number bigint PRIMARY KEY, body bytea NOT NULL)")
                db.create_schema()
            elif not self._migrate or not migrate_postgres(
                db, partial(_claim, db, "xact_lock", PATIENCE_SECONDS)
            ):
                return
            for table, column in _UNCOMPRESSED:
                db.execute(f"ALTER TABLE {table} ALTER {column} SET STORAGE EXTERNAL")
            db.execute("COMMIT")

    def _read_feed(self, before: str) -> list[Commit]:
        if not self.writer.driver.closed:
            with suppress(psycopg.OperationalError):  # a connection from before a restart fails once
                return self._ask_feed(before)
            if not self.writer.driver.closed:
                raise psycopg.OperationalError("the write lock stayed taken")
        self._connect_writer()
        return self._ask_feed(before)

    def _ask_feed(self, before: str) -> list[Commit]:
        if self._seen is None:  # the first write loads the resident rows, so it starts from here
            self._seen = self._last_result(f"{before}SELECT coalesce(max(number), 0) FROM feed")[0][0]
            return []
        rows = self._last_result(f"{before}SELECT * FROM feed WHERE number > {self._seen} ORDER BY number")
        if rows and rows[0][0] != self._seen + 1:
            raise FellBehind
        self._seen += len(rows)
        return [decode_commit(body) for _, body in rows]

    def _last_result(self, statements: str) -> Any:
        return self.writer.driver.execute(statements, prepare=False).set_result(-1).fetchall()


def _claim(db: Connection, kind: str, patience: float) -> str:
    """Takes the lock that every running hub holds. If it stays taken, returns who has it."""
    deadline = time.monotonic() + patience
    while not db.execute(f"SELECT pg_try_advisory_{kind}({_HUB_LOCK})").fetchone()[0]:
        if time.monotonic() > deadline:
            return db.execute("SELECT string_agg(label, ', ') FROM hub").fetchone()[0] or "it is starting"
        time.sleep(0.1)
    return ""


def _unfit(error: Exception) -> BadRequest:
    return BadRequest(f"The store cannot hold one of the values: {str(error).splitlines()[0]}. Leave it out.")
