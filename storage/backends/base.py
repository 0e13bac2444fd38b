"""What the writer needs of a store."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from meshgate.home import Home
from meshgate.settings import Settings
from meshgate.storage.backends.connection import Connection
from meshgate.storage.changes import Commit

T = TypeVar("T")


class FellBehind(Exception):
    """This hub missed commits that are no longer in the feed. Only a restart catches it up."""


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

    def close(self) -> None: ...


def open_backend(home: Home, settings: Settings, *, migrate: bool = True) -> Backend:
    """The caller holds the home's lock. Without `migrate`, an old store stays so: read it by `every_row`."""
    if settings.on_postgres:
        from meshgate.storage.backends.postgres import Postgres

        return Postgres(settings.storage, shared=bool(settings.redis_url), migrate=migrate)
    if settings.storage == "json":
        from meshgate.storage.backends.jsonfiles import JsonFiles

        return JsonFiles(home.path / "json", migrate=migrate)
    from meshgate.storage.backends.sqlite import Sqlite

    return Sqlite(home.path / "meshgate.sqlite", migrate=migrate)
