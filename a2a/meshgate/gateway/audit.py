"""The audit: who called what, and when.

An operator's action is stored in the write that makes it. Traffic is gathered in memory and stored once a
second, packed into one row, so that no request waits for it.
"""

import logging
from collections.abc import Callable, Iterator
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import msgspec
from isal import isal_zlib

from meshgate.gateway.access.principal import ADMIN
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Audit, AuditBatch
from meshgate.storage.store import Store
from meshgate.wire.text import new_id

END_OF_TIME = 2**62
RECENT_ENTRIES = 200
SAVE_SECONDS = 1.0
BATCH_ENTRIES = 2000
MAX_UNSAVED_BATCHES = 100  # while the store takes no writes

_PAGE = 16  # rows in one query
_AT = attrgetter("at")
_NAMES = attrgetter("server_id", "source", "caller", "credential")

log = logging.getLogger("meshgate")


class Entry(msgspec.Struct, gc=False, array_like=True, omit_defaults=True):
    """One line of the audit. Stored batches hold its fields in this order."""

    at: int
    kind: str
    server_id: str = ""  # an inbound or an outbound
    task_id: str = ""
    method: str = ""
    source: str = ""  # an address; for a task, its caller's name
    detail: str = ""
    caller: str = ""  # a token's name, a signed-in user's, a member's, or else an address
    credential: str = ""  # as `Principal.credential` gives it


class Wanted(NamedTuple):
    """Which entries to read. What is left empty does not narrow them."""

    caller: str = ""  # a name, a credential or an address
    server_id: str = ""
    task_id: str = ""  # or its end
    kind: str = ""  # or its start, such as `token`
    since: int = 0
    before: int = END_OF_TIME

    def fits(self, entry: Entry) -> bool:
        return (
            self.since <= entry.at < self.before
            and self.caller in ("", entry.caller, entry.credential, entry.source)
            and self.server_id in ("", entry.server_id)
            and entry.task_id.endswith(self.task_id)
            and entry.kind.startswith(self.kind)
        )


_decode = msgspec.msgpack.Decoder(list[Entry]).decode


class TrafficLog:
    """This hub's traffic, on its way to the store."""

    def __init__(self) -> None:
        self._unsaved: dict[str, list[Entry]] = {}  # by the id that each batch will have, oldest first
        self._open: list[Entry] = []  # the last of them, while it takes more
        self._overflowed = False

    def add(self, entry: Entry) -> None:
        if not 0 < len(self._open) < BATCH_ENTRIES:
            self._begin_batch()
        self._open.append(entry)

    def _begin_batch(self) -> None:
        self._open = self._unsaved[new_id()] = []
        if len(self._unsaved) > MAX_UNSAVED_BATCHES:
            del self._unsaved[next(iter(self._unsaved))]
            if not self._overflowed:
                log.warning("The audit is losing its oldest unsaved traffic, because it cannot be stored.")
            self._overflowed = True

    def save(self, store: Store) -> None:
        """What a failed write held is tried again the next time."""
        self._open = []
        for batch_id, entries in list(self._unsaved.items()):
            store.write(methodcaller("put", _packed(batch_id, entries)))
            self._unsaved.pop(batch_id, None)
            self._overflowed = False

    def newest(self, store: Store, wanted: Wanted, limit: int) -> list[Entry]:
        """Traffic, newest first. That of other hubs is up to a second late."""
        unsaved = {batch_id: entries.copy() for batch_id, entries in self._unsaved.items()}

        def query(db: Connection) -> list[Entry]:
            found: list[Entry] = []
            for entries in reversed(unsaved.values()):
                found = _merged(found, entries, wanted, limit)
            for batch in _batches(db, wanted):
                if len(found) == limit and batch.last < found[-1].at:
                    break
                if batch.id not in unsaved:
                    found = _merged(found, _decode(isal_zlib.decompress(batch.entries)), wanted, limit)
            return found

        return _ask(store, wanted, limit, query)


def newest_actions(store: Store, wanted: Wanted, limit: int) -> list[Entry]:
    """Operators' actions, newest first."""

    def query(db: Connection) -> list[Entry]:
        where: dict[str, Any] = {"at__ge": wanted.since, "at__lt": wanted.before}
        found: list[Entry] = []
        while len(found) < limit and (page := db.find(Audit, order="-id", limit=max(limit, _PAGE), **where)):
            found += filter(wanted.fits, map(_action, page))
            where["id__lt"] = page[-1].id
        return found[:limit]

    return _ask(store, wanted, limit, query)


def _ask(store: Store, wanted: Wanted, limit: int, query: Callable[[Connection], list[Entry]]) -> list[Entry]:
    """The last few entries are quick to find. A search may go through them all."""
    return store.read(query) if wanted == Wanted() and limit <= RECENT_ENTRIES else store.scan(query)


def _action(row: Audit) -> Entry:
    return Entry(row.at, row.kind, row.server_id, row.task_id, "", row.source, row.detail, ADMIN)


def _packed(batch_id: str, entries: list[Entry]) -> AuditBatch:
    times = list(map(_AT, entries))
    names = set(chain.from_iterable(set(map(_NAMES, entries))))
    packed = isal_zlib.compress(msgspec.msgpack.encode(entries))
    return AuditBatch(batch_id, min(times), max(times), "\n".join(["", *names, ""]), packed)


def _merged(found: list[Entry], entries: list[Entry], wanted: Wanted, limit: int) -> list[Entry]:
    """The newest of both. Among entries of one moment, the one that was added last comes first."""
    if len(found) == limit and max(map(_AT, entries)) <= found[-1].at:
        return found
    return sorted([*found, *filter(wanted.fits, reversed(entries))], key=_AT, reverse=True)[:limit]


def _batches(db: Connection, wanted: Wanted) -> Iterator[AuditBatch]:
    """Those that may hold a wanted entry, by their last entry, the newest first."""
    where: dict[str, Any] = {"last__ge": wanted.since, "first__lt": wanted.before}
    if name := wanted.caller or wanted.server_id:
        where["names__has"] = f"\n{name}\n"
    while page := db.find(AuditBatch, order="-last", limit=_PAGE, **where):
        oldest = page[-1].last  # batches beyond this page may end at that moment too
        yield from (one for one in page if one.last > oldest)
        yield from db.find(AuditBatch, last=oldest, **where)
        where["last__lt"] = oldest
