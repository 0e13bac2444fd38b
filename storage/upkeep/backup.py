"""Backups: one moment of a store as JSON Lines, which any of the three stores can be restored from.

A backup holds no token that we present, and no running process. One stand-in takes the place of all
the hubs and another of all the workers. Neither ever answers, so the hub that starts on the restored
store ends what they held just as it would after a crash.
"""

import shutil
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from meshgate.errors import SetupError
from meshgate.home import Home, sync
from meshgate.settings import Settings
from meshgate.storage.backends import lines
from meshgate.storage.backends.base import Backend, open_backend, path_of, watermark_of
from meshgate.storage.backends.connection import Connection
from meshgate.storage.backends.guards import LocalGuard
from meshgate.storage.changes import Change, Commit
from meshgate.storage.migrations.sql import every_row, stored_tables
from meshgate.storage.migrations.streams import packed
from meshgate.storage.rows import Hook, HubRow, Outbound, Presence, Secret, Setting, Task, Token, Worker
from meshgate.storage.rows.hubs import POSITION, SIGN_IN_PREFIX
from meshgate.storage.tables import TABLES, Row
from meshgate.wire import states

PIECE_BYTES = 64 << 10

_HUB = HubRow("restored-hub", "the backup")
_WORKER = Worker("restored-worker", "the backup", "", 0, {}, hung_up=True)
_LEFT_OUT = "left_out"  # the name of a Setting that only a backup has: a secret to be set again
_NOT_DATA = (Setting, HubRow, Worker, Presence, Token)


def open_existing(home: Home, settings: Settings) -> Backend:
    """Refuses an empty store: its backup would be mistaken for that of the one that is in use."""
    backend = open_backend(home, settings, migrate=False)
    if not _has_data(backend.writer):
        backend.close()
        raise SetupError("The store is empty. If the hub runs with another, name it with --storage.")
    return backend


def pieces(backend: Backend) -> Generator[bytes]:
    """The backup, a piece at a time. Writes may go on meanwhile."""
    with backend.snapshot() as db:
        piece = bytearray()
        for line in lines.dump(kept for row in every_row(db) for kept in _kept(db, row)):
            piece += line
            if len(piece) >= PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
        yield bytes(piece)


def size(db: Connection) -> int:
    """About how many lines a backup will have."""
    return sum(db.count(table.kind) for table in stored_tables(db))


def _kept(db: Connection, row: Row) -> Iterable[Row]:
    match row:
        case Task() if row.worker:
            return [replace(row, worker=_WORKER.id)]
        case Worker():
            return [_WORKER]
        case HubRow():
            return [_HUB]
        case Presence() if row.hub:
            return [replace(row, hub=_HUB.id)]
        case Token(admin=True):
            return []
        case Setting() if row.name.startswith(SIGN_IN_PREFIX):  # it may have been signed out since
            return []
        case Setting() if row.name == POSITION:
            return []
        case Secret(hashed=False) if row.name.startswith("outbound:"):
            _, outbound, key = row.name.split(":", 2)
            what = "OAuth client secret" if key == "oauth" else key.replace(":", " ")
            return [Setting(_LEFT_OUT, f"the {what} of the outbound {outbound}")]
        case Secret(hashed=False):
            users = db.columns(Outbound, "id", token_name=row.name)
            return [Setting(_LEFT_OUT, f"the token of the outbound {one}") for (one,) in users]
        case Hook() if row.token or row.credentials:
            task, bare = db.columns(Task, "state", id=row.task), replace(row, token="", credentials="")
            in_use = row.due or any(state not in states.TERMINAL for (state,) in task)
            note = Setting(_LEFT_OUT, f"the credentials of the webhook {row.id} of the task {row.task}")
            return [bare, note] if in_use else [bare]
    return [row]


@dataclass
class Restored:
    """What a restore did."""

    rows: int = 0
    left_out: list[str] = field(default_factory=list)
    replaced: Path | None = None  # where the files of the store that was there went

    def count(self, dump: lines.Dump) -> Iterator[Change]:
        """The rows of a backup, with its notes taken out."""
        for change in packed(dump, dump.format):
            if change.table == TABLES[Setting].name:
                self.left_out += [row.value for row in change.put if row.name == _LEFT_OUT]
                change.put = [row for row in change.put if row.name != _LEFT_OUT]
            self.rows += len(change.put)
            if change.table in (TABLES[HubRow].name, TABLES[Worker].name):
                # A stand-in is repeated, and PostgreSQL refuses a statement that puts one key twice.
                change.put = list({row.id: row for row in change.put}.values())
            yield change


def restore(home: Home, settings: Settings, dump: lines.Dump, *, over_data: bool) -> Restored:
    """All of it, or nothing. The caller holds the home's lock, alone."""
    settings, done = replace(settings, redis_url=""), Restored()  # so no hub shares the database
    if not over_data:
        with closing(open_backend(home, settings, migrate=False)) as backend:
            if _has_data(backend.writer):
                raise SetupError(
                    "The store has data already. Add --replace to put the backup in its place, "
                    "or restore into another --home or --storage. Nothing was changed."
                )
    if settings.on_postgres:
        from meshgate.storage.backends.postgres import Postgres

        watermark = watermark_of(home, settings)
        with closing(Postgres(settings.storage, watermark, shared=False, restoring=True)) as backend:
            _commit(backend, [Change(table.name, purge={}) for table in TABLES.values()], done.count(dump))
    elif (replaced := _restore_files(home, settings, done.count(dump))) and not over_data:
        shutil.rmtree(replaced)
    else:
        done.replaced = replaced
    return done


def _has_data(db: Connection) -> bool:
    tables = [table for table in stored_tables(db) if table.kind not in _NOT_DATA]
    return bool(db.count(Token, admin=False)) or any(db.columns(t.kind, t.key[0], limit=1) for t in tables)


def _restore_files(home: Home, settings: Settings, contents: Iterable[Change]) -> Path | None:
    """Builds a new store beside the old one, which need not open, and then swaps them."""
    store, watermark = path_of(home, settings), watermark_of(home, settings)
    with (
        closing(LocalGuard(store, watermark)),
        tempfile.TemporaryDirectory(prefix=".restoring-", dir=home.path) as folder,
    ):
        with closing(open_backend(Home(folder), settings)) as backend:
            for change in contents:
                _commit(backend, [change])
        replaced = _move_aside(store)
        Path(folder, store.name).rename(store)
        sync(home.path)
        watermark.path.unlink(missing_ok=True)
    return replaced


def _commit(backend: Backend, changes: list[Change], unlogged: Iterable[Change] = ()) -> None:
    """`unlogged` is for a store that needs no copy of its changes, so that they need not fit in memory."""
    try:
        backend.begin()
        backend.writer.apply(changes)
        for change in unlogged:
            backend.writer.apply([change])
        backend.commit(Commit([change for change in changes if change.purge is None]))
    except backend.faults as error:
        raise SetupError(f"The store did not take the backup: {error}. Nothing was changed.") from None


def _move_aside(store: Path) -> Path | None:
    there = [path for end in ("", "-wal", "-shm") if (path := store.with_name(store.name + end)).exists()]
    if not there:
        return None
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=store.parent))
    for path in there:
        path.rename(aside / path.name)
    return aside
