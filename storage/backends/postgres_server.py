"""Connections to a PostgreSQL server: whether it can hold a store, and whether it still answers."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
from weakref import WeakSet

import gevent
import gevent.event

from meshgate.errors import SetupError
from meshgate.storage.backends.urls import without_password

try:
    import psycopg
except ImportError:
    raise SetupError("PostgreSQL needs the extra `postgres`, or: pip install 'psycopg[binary]'") from None

__all__ = ["Server", "check_encoding", "check_reachable", "psycopg"]

PING_SECONDS = 1.0
MISSED_PINGS = 3  # counted one by one, so that a pause of this process is not taken for the server's

_DEFAULTS = {"connect_timeout": 3, "keepalives_idle": 5, "tcp_user_timeout": 10_000}
# Of several hosts in a URL, libpq then takes the one that is not a standby.
_REQUIRED = {"target_session_attrs": "read-write", "client_encoding": "UTF8"}
_ENCODINGS = ("UTF8", "SQL_ASCII")  # the second stores whatever bytes it is given

Driver = psycopg.Connection[Any]


class Server:
    """Makes connections. If the server freezes it breaks them all, since TCP alone would wait for ever."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._open: WeakSet[Driver] = WeakSet()
        self._silent = False
        self._watching: gevent.Greenlet[..., None] | None = None

    def connect(self) -> Driver:
        if self._silent:
            raise psycopg.OperationalError("the server does not answer")
        self._open.add(driver := self._dial())
        return driver

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Turns the driver's errors into one that stops the start."""
        try:
            yield
        except psycopg.Error as error:
            cause = without_password(re.sub(r"\s+", " ", str(error)).strip(), self._url)
            where = without_password(self._url, self._url)
            raise SetupError(
                f"Cannot use PostgreSQL at {where}: {cause}. Check the setting `storage`."
            ) from None

    def check_sessions(self) -> None:
        """Two connections must each keep a server process of their own, as our locks belong to one."""
        with closing(self._dial()) as one, closing(self._dial()) as other:
            first, again, others = (
                db.execute("SELECT pg_backend_pid()").fetchone() for db in (one, one, other)
            )
        if first != again or first == others:
            raise SetupError(
                "The setting `storage` names a pooler that shares server connections between its clients. "
                "Connect to PostgreSQL directly, or through a pool in session mode (pool_mode = session)."
            )

    def watch(self) -> None:
        self._watching = gevent.spawn(self._watch)

    def close(self) -> None:
        if self._watching:
            self._watching.kill()
        for driver in list(self._open):
            driver.close()

    def _dial(self) -> Driver:
        options: dict[str, Any] = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(self._url) | _REQUIRED
        return psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)

    def _watch(self) -> None:
        while True:
            gevent.sleep(PING_SECONDS)
            try:
                with closing(self._dial()) as driver:
                    self._silent = False
                    while _in_time(lambda: driver.execute("SELECT 1")):
                        gevent.sleep(PING_SECONDS)
                self._break_connections()
            except psycopg.errors.ConnectionTimeout:
                self._break_connections()
            except (psycopg.Error, OSError):  # it refuses, so nobody waits for it
                self._silent = False

    def _break_connections(self) -> None:
        """Whoever waits on one gets an error at once."""
        self._silent = True
        for driver in list(self._open):
            with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(driver.fileno())) as twin:
                twin.shutdown(socket.SHUT_RDWR)


def _in_time(query: Callable[[], object]) -> bool:
    """Whether it was answered. Raises what it raised."""
    answer: gevent.event.AsyncResult[object] = gevent.event.AsyncResult()

    def ask() -> None:
        try:
            answer.set(query())
        except psycopg.Error as error:
            answer.set_exception(error)

    asking = gevent.spawn(ask)
    try:
        return any(gevent.wait([answer], PING_SECONDS) for _ in range(MISSED_PINGS)) and bool(answer.get())
    finally:
        asking.kill()


def check_encoding(driver: Driver) -> None:
    if (encoding := driver.info.parameter_status("server_encoding")) not in _ENCODINGS:
        raise SetupError(
            f"The PostgreSQL database has the encoding {encoding}, which cannot hold all text. Make one with "
            "`createdb -E UTF8 -T template0`. `meshgate backup` and `restore` move data to it."
        )


def check_reachable(url: str) -> None:
    """Raises the `SetupError` that opening the store would raise for the server. It changes nothing."""
    server = Server(url)
    with server.starting(), closing(server.connect()) as driver:
        check_encoding(driver)
        server.check_sessions()
