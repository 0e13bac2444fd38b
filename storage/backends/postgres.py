"""The PostgreSQL store, which several hubs can share.

Writes take turns on one lock, a batch at a time, so they mean just what they mean on one hub. Each
commit also adds a numbered row to the table `feed`, with its notices and its changes to resident
rows. A hub reads the rows that it has not seen, so it misses nothing whatever the bus loses.
"""

import secrets
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, TypeVar

import gevent.lock
import peewee

from meshgate.errors import BadRequest
from meshgate.storage.backends import postgres_feed as feed
from meshgate.storage.backends.base import Backend, FellBehind
from meshgate.storage.backends.connection import Connection, Dialect
from meshgate.storage.backends.guards import GONE, Watermark
from meshgate.storage.backends.postgres_feed import AUTHOR_BYTES, FeedPosition
from meshgate.storage.backends.postgres_server import Server, check_encoding, psycopg
from meshgate.storage.changes import Change, Commit, decode_commit
from meshgate.storage.migrations.database import migrate_postgres
from meshgate.storage.migrations.sql import stored_format
from meshgate.storage.tables import BY_NAME
from meshgate.wire.json import encode

T = TypeVar("T")

MAX_READERS = 8
PATIENCE_SECONDS = 5.0  # at the start, for a hub that is stopping to let go of the database
FEED_SECONDS = 60.0  # longer than a silent hub is taken to be alive
_WRITE_LOCK, _HUB_LOCK = 0x6D657368_01, 0x6D657368_02
# A hub that freezes while it holds the write lock loses its connection, and so the lock.
_WRITER_SETTINGS = "SET idle_in_transaction_session_timeout = '8s'; SET lock_timeout = '10s'"
# A prepared statement keeps the plan that it got while its table was small. Ours all have an index.
_BY_INDEX = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off"
_SYNCED = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
# Compressing a large value takes longer than all else that it costs, and holds the write lock meanwhile.
_UNCOMPRESSED = {"feed": "body", "event": "body", "message": "body text", "file_chunk": "data"}
_ROLLED_BACK = "has been rolled back, as by an older copy or a standby that lagged"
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

    def stream(
        self, sql: str, parameters: Sequence[Any] = (), *, large: bool = False
    ) -> Generator[Sequence[Any]]:
        with self.driver.cursor("rows", binary=True) as cursor:
            cursor.itersize = 4 if large else 100
            yield from cursor.execute(sql, parameters)


class Postgres(Backend):
    """The backend for a postgresql:// URL. Unless `shared`, it keeps every other hub out."""

    faults = (psycopg.Error, OSError)

    def __init__(
        self, url: str, watermark: Watermark, *, shared: bool, migrate: bool = True, restoring: bool = False
    ) -> None:
        """With `restoring`, its commit replaces all the data, so what the database has lost is no matter."""
        self._server, self._watermark, self._shared = Server(url), watermark, shared
        self._restoring = restoring
        self._readers: list[Connection] = []
        self._reader_slots = gevent.lock.Semaphore(MAX_READERS)
        self._name = feed.RESTORER if restoring else secrets.token_hex(8)
        self._seen: FeedPosition | None = None  # the last commit that memory reflects
        self._stale = (time.monotonic(), 0)
        with self._server.starting():
            self._server.check_sessions()
            self._prepare(migrate)
            self._connect_writer(patience=PATIENCE_SECONDS)
        self._server.watch()

    def begin(self) -> list[Commit]:
        return self._read_feed(f"BEGIN; SELECT pg_advisory_xact_lock({_WRITE_LOCK}); ")

    def news(self) -> list[Commit]:
        return self._read_feed("")

    def commit(self, commit: Commit) -> None:
        assert self._seen is not None
        number = self._seen.number + 1
        if self._restoring:  # the time in microseconds is past every number that any home has seen
            number = max(number + 1, time.time_ns() // 1000)
        resident = [one for one in commit.changes if BY_NAME[one.table].resident and not one.purge]
        with self.writer.driver.pipeline():
            body = encode({"by": self._name, "changes": resident, "notices": commit.notices})
            self.writer.execute("INSERT INTO feed VALUES ($1, $2)", (number, body))
            if time.monotonic() - self._stale[0] > FEED_SECONDS:
                feed.trim(self.writer, before=self._stale[1])
                self._stale = (time.monotonic(), self._seen.number)
            self.writer.execute("COMMIT")
        self._advance(number, body)  # if the answer was lost instead, we read our own commit from the feed

    def rollback(self) -> None:
        try:
            self.writer.driver.rollback()
            usable = self.writer.driver.info.parameter_status("default_transaction_read_only") != "on"
        except psycopg.Error:
            usable = False
        if not usable:  # the next write looks for a server that takes it
            self.writer.driver.close()

    def release(self) -> None:
        self.writer.driver.commit()  # at a rollback, psycopg drops every prepared statement

    def read(self, query: Callable[[Connection], T]) -> T:
        with self._reader_slots:
            while True:
                fresh = not self._readers
                reader = self._connect_reader() if fresh else self._readers.pop()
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
        reader = self._connect_reader()
        with reader.driver:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield reader

    def is_damage(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted)

    def find_damage(self) -> str:
        return ""  # the server's files are not ours to read

    def close(self) -> None:
        self._server.close()
        self._watermark.close()

    def _connect(self) -> Connection:
        driver = self._server.connect()
        driver.server_cursor_factory = psycopg.RawServerCursor
        driver.prepared_max = 500
        driver.execute(_BY_INDEX)
        return _Connection(driver, _DIALECT)

    def _connect_reader(self) -> Connection:
        """An idle hub's writer may not have looked at the server that answers now."""
        reader = self._connect()
        with ExitStack() as on_failure:
            on_failure.callback(reader.driver.close)
            if self._seen and self._seen.number and not feed.has(reader, self._seen):
                raise psycopg.OperationalError(f"the database {_ROLLED_BACK}")
            on_failure.pop_all()
        return reader

    def _connect_writer(self, patience: float = 0) -> None:
        writer = self._connect()
        with ExitStack() as on_failure:
            on_failure.callback(writer.driver.close)
            writer.driver.execute(f"{_WRITER_SETTINGS}; {_SYNCED}")
            if holders := _claim(writer, "lock_shared" if self._shared else "lock", patience):
                cure = "To run several, set redis_url on each of them"
                raise psycopg.OperationalError(f"another hub holds this database ({holders}). {cure}")
            stored_format(writer, "The PostgreSQL database")  # a later release may have migrated it
            on_failure.pop_all()
        self.writer = writer
        while self._readers:  # they may be at a server that is no longer the primary
            self._readers.pop().driver.close()

    def _prepare(self, migrate: bool) -> None:
        """Creates or migrates the tables, in one transaction."""
        db, reached = self._connect(), FeedPosition(*self._watermark.read())
        with closing(db.driver):
            if migrate:
                check_encoding(db.driver)
            db.driver.execute(f"RESET enable_seqscan; BEGIN; SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            empty = not db.execute("SELECT to_regclass('feed')").fetchone()[0]
            if reached.number and not self._restoring and not feed.has(db, reached):
                raise self._watermark.refusal("The PostgreSQL database", GONE if empty else _ROLLED_BACK)
            if empty:
                feed.create(db)
                db.create_schema()
            elif not (migrate and migrate_postgres(db, partial(_claim, db, "xact_lock", PATIENCE_SECONDS))):
                return
            for table, columns in _UNCOMPRESSED.items():
                for column in columns.split():
                    db.execute(f"ALTER TABLE {table} ALTER {column} SET STORAGE EXTERNAL")
            db.execute("COMMIT")

    def _read_feed(self, before: str) -> list[Commit]:
        if not self.writer.driver.closed:
            try:
                return self._ask_feed(before)
            except psycopg.OperationalError:
                if not self.writer.driver.closed:  # a connection from before a restart fails once
                    raise
        self._connect_writer()
        return self._ask_feed(before)

    def _ask_feed(self, before: str) -> list[Commit]:
        if self._seen is None:  # the first write loads the resident rows, so it starts from here
            self.writer.driver.execute(before, prepare=False)
            self._seen = feed.last(self.writer)
            return []
        statements = before + feed.query_from(self._seen.number)
        rows = self.writer.driver.execute(statements, prepare=False).set_result(-1).fetchall()
        if self._seen.number and (not rows or rows.pop(0) != self._seen):
            raise FellBehind("the database has been rolled back, or the hub was cut off for too long")
        if rows:
            if rows[-1][0] != self._seen.number + len(rows):
                raise FellBehind("the database was restored or migrated while the hub was cut off")
            self._advance(*rows[-1])
        return [decode_commit(body) for _, body in rows]

    def _advance(self, number: int, body: bytes) -> None:
        self._seen = FeedPosition(number, body[:AUTHOR_BYTES])
        self._watermark.write(*self._seen)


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
