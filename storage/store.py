"""The one writer. It commits everything that is waiting together, and only then lets anyone hear of it."""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import gevent
import msgspec
from gevent.event import AsyncResult, Event
from gevent.lock import Semaphore

from meshgate.errors import Refused, Unavailable
from meshgate.storage.backends.base import Backend, FellBehind
from meshgate.storage.backends.connection import Connection
from meshgate.storage.changes import Commit
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.memory import Memory
from meshgate.storage.notices import Notice
from meshgate.storage.tables import BY_NAME, Row
from meshgate.storage.transaction import Entry, Tx

T = TypeVar("T")
N = TypeVar("N", bound=Notice)
Need = tuple[type[Row], str]
Needs = Sequence[Need]

MAX_BATCH_WEIGHT = 400  # with more, busy clients and the hub take turns, where they could work side by side
RETRY_SECONDS = 0.25
STALL_SECONDS = 0.5
SEARCHES_AT_ONCE = 2
MAX_SEARCHES = 100  # with those that wait

log = logging.getLogger("meshgate")


class Damaged(Unavailable):
    """The request needed stored data that is broken."""

    status = 500


def damage_report(damage: str) -> str:
    return f"The store is damaged ({damage}). Stop the hub, and run `meshgate restore --replace BACKUP`."


class Job(msgspec.Struct):
    """A write that waits for the writer, and the callbacks for its result."""

    write: Callable[[Tx], Any]
    done: Callable[[Any], object]
    failed: Callable[[Exception], object]
    needs: Needs  # rows that it will get, to be fetched with those of the rest of its batch
    weight: int = 1  # how many messages, answers or outputs it carries


class Store:
    """The hub's data: the resident rows in `live`, queries, and the queue of writes."""

    def __init__(self, backend: Backend, bus: Bus, on_lost: Callable[[str], None]) -> None:
        self.backend = backend
        self.bus = bus
        self.live = Memory()
        self.fault = ""  # why the last write failed, if it did
        self.damage = ""  # what was found broken in the stored data, if anything
        self._busy_since = math.inf  # when the writer began its batch
        self._searches = Semaphore(SEARCHES_AT_ONCE)
        self._searching = 0  # with those that wait
        self._on_lost = on_lost
        self._jobs: deque[Job] = deque()
        self._wake = Event()
        self._closed = False
        self._listeners: dict[type, Callable[[Any], object]] = {}
        self._flushers: list[Callable[[], object]] = []
        backend.begin()
        for resident in self.live.tables.values():
            resident.fill(backend.writer.resident(resident.table))
        backend.rollback()
        self._writer = gevent.spawn(self._run)
        bus.listen(self._wake.set)

    @property
    def stalled(self) -> bool:
        """Writes fail or hang just now, so time that passes is not the fault of a worker or a turn."""
        return bool(self.fault) or time.monotonic() - self._busy_since > STALL_SECONDS

    def listen(self, kind: type[N], listener: Callable[[N], object]) -> None:
        """The one listener for this kind hears the notices of every hub. It must not block."""
        assert kind not in self._listeners
        self._listeners[kind] = listener

    def after_each_commit(self, flush: Callable[[], object]) -> None:
        self._flushers.append(flush)

    def submit(self, job: Job) -> None:
        """Writes happen in the order they are submitted. The job's callbacks must not block."""
        if self._closed:
            job.failed(Unavailable("The hub is stopping. Nothing was changed; send it again."))
        else:
            self._jobs.append(job)
            self._wake.set()

    def write(self, write: Callable[[Tx], T], needs: Needs = (), weight: int = 1) -> T:
        """Returns once the write is synced, or raises what it raised."""
        result: AsyncResult[T] = AsyncResult()
        self.submit(Job(write, result.set, result.set_exception, needs, weight))
        try:
            result.wait()
            if result.exception:
                raise result.exception  # `get` would keep it in a frame of its own
            return cast(T, result.value)
        finally:
            del result  # or an error, its traceback and all that callers hold would wait for the collector

    def write_with_retries(self, write: Callable[[Tx], T]) -> T:
        """For a write with nobody to report failure to. It must be safe to make twice."""
        while True:
            try:
                return self.write(write)
            except Unavailable:
                if self._closed:
                    raise
                gevent.sleep(RETRY_SECONDS)

    def read(self, query: Callable[[Connection], T]) -> T:
        """A quick query, of what is committed."""
        try:
            return self.backend.read(query)
        except self.backend.faults as error:
            raise self.failed_read(error) from None

    def failed_read(self, error: Exception) -> Unavailable:
        """Logs one of the backend's faults, and gives what a caller is told."""
        if self.backend.is_damage(error):
            return self._damaged(error)
        log.warning("A read failed: %s", error)
        return Unavailable("The hub cannot read its storage just now. Try again.")

    def scan(self, query: Callable[[Connection], T]) -> T:
        """A query of any length. It may run in another thread."""
        return self.backend.in_thread(lambda: self.read(query))

    def search(self, query: Callable[[Connection], T]) -> T:
        """A scan that may read a whole table. Few run at once, so that other reads never wait for them."""
        if self._searching >= MAX_SEARCHES:
            raise Unavailable(f"The hub has {MAX_SEARCHES} searches under way. Try again in a moment.")
        self._searching += 1
        try:
            with self._searches:
                return self.scan(query)
        finally:
            self._searching -= 1

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._writer.join(1)
        if self._writer.dead:
            self.backend.close()

    def _run(self) -> None:
        while self._jobs or not self._closed:
            if not self._jobs:
                self._wake.wait()
            self._wake.clear()
            self._busy_since = time.monotonic()
            try:
                self._take_turn()
            except FellBehind as why:
                self._on_lost(str(why))
            except Exception:  # memory and the store may now differ
                log.exception("The writer failed.")
                self._on_lost("its writer failed")
            self._busy_since = math.inf

    def _take_turn(self) -> None:
        """Commits one batch of jobs. With none waiting, reads what other hubs have committed."""
        writing = bool(self._jobs)
        if error := self._catch_up(self.backend.begin if writing else self.backend.news):
            self._fail(self._take(math.inf), error)
        elif writing and not self._attempt(jobs := self._take(MAX_BATCH_WEIGHT)):
            for place, job in enumerate(jobs):
                if error := self._catch_up(self.backend.begin):  # each of the rest would wait as long for it
                    self._fail(jobs[place:], error)
                    return
                self._attempt([job])

    def _catch_up(self, fetch: Callable[[], list[Commit]]) -> Exception | None:
        """Applies other hubs' commits to memory. Returns the store's error, if they could not be read."""
        try:
            commits = fetch()
        except self.backend.faults as error:
            self.backend.rollback()
            return error
        for commit in commits:
            for change in commit.changes:
                table = BY_NAME[change.table]
                resident = self.live.tables[table.kind]
                for row in change.put:
                    resident.set(table.key_of(row), row)
                for key in change.delete:
                    resident.set(key, None)
            self._tell(commit.notices)
        return None

    def _take(self, weight: float) -> list[Job]:
        jobs = []
        while self._jobs and weight > 0:
            jobs.append(self._jobs.popleft())
            weight -= jobs[-1].weight
        return jobs

    def _attempt(self, jobs: list[Job]) -> bool:
        """False if one of several jobs spoilt the batch, and none has been answered."""
        tx = Tx(self.backend.writer, self.live, self.backend.in_thread)
        committing = False
        try:
            self._prefetch(tx, jobs)
            for job in jobs:
                self._perform(tx, job)
            tx.finish()
            committing = True
            self._commit(tx)
        except Exception as error:
            self.backend.rollback()
            tx.undo()
            if len(jobs) > 1 and not committing:
                return False
            self._fail(jobs, error)
        else:
            self._tell(tx.outbox)
        return True

    def _prefetch(self, tx: Tx, jobs: list[Job]) -> None:
        wanted: defaultdict[type[Row], list[str]] = defaultdict(list)
        for job in jobs:
            for kind, key in job.needs:
                wanted[kind].append(key)
        for kind, keys in wanted.items():
            tx.prefetch(kind, keys)

    def _perform(self, tx: Tx, job: Job) -> None:
        edits = tx.edits
        try:
            tx.after(partial(job.done, job.write(tx)))
        except Refused as refusal:
            if tx.edits != edits:
                raise
            tx.after(partial(job.failed, refusal.with_traceback(None)))  # which would make a cycle with `tx`

    def _commit(self, tx: Tx) -> None:
        if not tx.changes and not tx.notices:
            self.backend.release()
            return
        self.backend.commit(Commit(tx.changes, tx.notices))
        self.bus.announce()
        if self.fault:
            log.info("Storage takes writes again.")
            self.fault = ""

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        if self.backend.is_damage(error):  # other rows may be sound, so this is no outage
            error = self._damaged(error)
        elif isinstance(error, self.backend.faults):
            if not self.fault:
                log.error("Storage refuses writes: %s", error)
            self.fault = str(error).partition("\n")[0] or type(error).__name__
            error = Unavailable("The hub's storage takes no writes just now. Send it again, unchanged.")
        self._tell([partial(job.failed, error) for job in jobs])

    def _damaged(self, error: Exception) -> Damaged:
        if not self.damage:
            self.damage = str(error).partition("\n")[0]
            log.error("%s", damage_report(self.damage))
        return Damaged("The hub's store is damaged, and sending this again will not help. Tell its operator.")

    def _tell(self, entries: Iterable[Entry]) -> None:
        for entry in (*entries, *self._flushers):
            try:
                entry() if callable(entry) else self._listeners[type(entry)](entry)
            except Exception:
                log.exception("A listener failed after a commit.")
