"""What the writer needs of a store."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from meshgate.home import Home
from meshgate.settings import Settings
from meshgate.storage.backends.connection import Connection
from meshgate.storage.backends.guards import LocalGuard, Watermark
from meshgate.storage.backends.urls import without_password
from meshgate.storage.changes import Commit

T = TypeVar("T")


class FellBehind(Exception):
    """This hub's memory no longer matches the store, for the reason given. Only a restart mends that."""


class Backend(Protocol):
    """One of the three stores: SQLite, JSON files or PostgreSQL."""

    writer: Connection
    faults: tuple[type[Exception], ...]  # what the store raises when it, not our code, has failed

    def begin(self) -> list[Commit]:
        """Takes the one write lock. Returns what other hubs have committed since we last looked."""

    def commit(self, commit: Commit) -> None:
        """Returns once it is synced. The event loop runs meanwhile."""

    def rollback(self) -> None: ...

    def release(self) -> None:
        """Ends a write that changed nothing."""
        self.rollback()

    def news(self) -> list[Commit]:
        """What other hubs have committed since we last looked."""
        return []

    def read(self, query: Callable[[Connection], T]) -> T:
        """Runs a query on what is committed. The event loop may wait for it."""

    def in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs database work of any length, while the event loop runs on."""

    def snapshot(self) -> AbstractContextManager[Connection]:
        """A connection that sees one moment, for as long as it is open."""

    def is_damage(self, error: Exception) -> bool:
        """Whether one of `faults` says that stored data is broken, so that trying again cannot help."""

    def find_damage(self) -> str:
        """The first damage that a full check finds, or nothing. It may run in another thread."""

    def close(self) -> None: ...


def watermark_of(home: Home, settings: Settings) -> Watermark:
    """Each store that a home has used has its own."""
    if not settings.on_postgres:
        return Watermark(home.path / f"{settings.storage}.watermark")
    database = without_password(settings.storage, settings.storage)
    return Watermark(home.path / f"postgres-{zlib.crc32(database.encode()):08x}.watermark")


def path_of(home: Home, settings: Settings) -> Path:
    """The file or folder of a local store."""
    return home.path / ("json" if settings.storage == "json" else "meshgate.sqlite")


def open_backend(home: Home, settings: Settings, *, migrate: bool = True) -> Backend:
    """The caller holds the home's lock. Without `migrate`, an old store stays so: read it by `every_row`."""
    watermark = watermark_of(home, settings)
    if settings.on_postgres:
        from meshgate.storage.backends.postgres import Postgres

        return Postgres(settings.storage, watermark, shared=bool(settings.redis_url), migrate=migrate)
    from meshgate.storage.backends.jsonfiles import JsonFiles
    from meshgate.storage.backends.sqlite import Sqlite

    guard = LocalGuard(path := path_of(home, settings), watermark)
    try:
        return (JsonFiles if settings.storage == "json" else Sqlite)(path, guard, migrate=migrate)
    except BaseException:
        guard.close()
        raise
