"""Ends what has taken too long: turns over their timeout, and the leases of workers that are gone."""

import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from meshgate.gateway.catalog import presets
from meshgate.gateway.executors.workers import WorkerRegistry
from meshgate.gateway.tasks.lifecycle import Lifecycle, still_running
from meshgate.home import Home
from meshgate.locks import is_held
from meshgate.storage.rows import Task, Worker
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire.worker import LEASE_SECONDS
from meshgate.worker_lock import latest_start

HUNG_UP_SECONDS = 5.0  # enough to come back through a proxy that restarted
# For a worker on this machine whose process lives. If it is wedged, its supervisor kills it within this time,
# and only its death tells which of its turns it never began.
LOCAL_LEASE_SECONDS = 45.0
_LONGEST_TICK_SECONDS = 1.0  # a longer gap between two sweeps means that the hub itself stood still
_SAVES_A_SWEEP = 400

Write = Callable[[Tx], None]


class FairClock:
    """Time that passes only while this hub runs, and its store takes writes. The wall clock plays no part."""

    def __init__(self, store: Store) -> None:
        self._store, self._last = store, time.monotonic()

    def tick(self) -> float:
        """The seconds that count, since the last tick."""
        last, self._last = self._last, time.monotonic()
        return 0.0 if self._store.stalled else min(self._last - last, _LONGEST_TICK_SECONDS)


class Deadlines:
    """Counts the time of each running turn and of each worker that has no socket. Call `sweep` often."""

    def __init__(
        self, store: Store, lifecycle: Lifecycle, registry: WorkerRegistry, home: Home, timeout_ms: int
    ) -> None:
        self._store, self._lifecycle, self._registry, self._home = store, lifecycle, registry, home
        self._timeout, self._clock = timeout_ms / 1000, FairClock(store)
        self._uptime = 0.0
        self._away: dict[str, float] = {}  # by worker: the seconds for which it has had no socket
        self._seen_alive: set[str] = set()  # local workers, so the machine has not rebooted under these

    def tidy(self) -> None:
        self._home.remove_dead_locks(keep={one.id for one in self._store.live.all(Worker)})

    def sweep(self) -> None:
        passed = self._clock.tick()
        self._uptime += passed
        if due := [*self._lost_workers(passed), *self._long_turns(passed)]:
            self._store.write(lambda tx: [write(tx) for write in due])

    def _lost_workers(self, passed: float) -> list[Write]:
        home, workers = self._home, self._store.live.all(Worker)
        self._seen_alive = {
            one.id for one in workers if one.id in self._seen_alive or is_held(home.worker_lock(one.id))
        }
        away = [one for one in workers if not one.hub]
        self._away = {one.id: self._away.get(one.id, -passed) + passed for one in away}
        due: list[Write] = []
        for one in away:
            if home.has_died(one.id):
                read_until = latest_start(home.worker_lock(one.id)) if one.id in self._seen_alive else 0
                due.append(partial(self._lose, one, "The worker died", read_until))
            elif self._away[one.id] > self._lease(one):
                due.append(partial(self._lose, one, "The worker was lost", 0))
        return due

    def _lease(self, one: Worker) -> float:
        if self._home.worker_lock(one.id).exists():
            return LOCAL_LEASE_SECONDS
        return HUNG_UP_SECONDS if one.hung_up else LEASE_SECONDS

    def _long_turns(self, passed: float) -> list[Write]:
        """Fails the turns that are over their timeout, and now and then stores the time of the others."""
        live, before = self._store.live, self._lifecycle.run_seconds
        seconds: dict[tuple[str, int], float] = {}
        late: list[Write] = []
        saves: list[Write] = []
        for worker_id, preset in live.groups(Task, "slot"):
            own, holder = presets.resolve(live, preset)[1].timeout, live.get(Worker, worker_id)
            timeout = self._timeout if own is None else own
            counted = 0.0 if holder and not holder.hub else passed  # with no socket it cannot report
            # What a restart may forget. It is little on a new hub, so that even a crash loop counts.
            unsaved = max(1, min(timeout / 10, self._uptime / 2))
            for task in live.group(Task, "slot", (worker_id, preset)) if timeout else ():
                if task.parent and task.executor == "member":  # its parent says how long it waits
                    continue
                ran = seconds[task.id, task.run] = (
                    before.get((task.id, task.run), task.ran - counted) + counted
                )
                if task.used / 1e6 + ran > timeout:
                    late.append(partial(self._time_out, task, timeout))
                elif ran - task.ran >= unsaved:
                    saves.append(partial(_save_time, task, int(ran)))
        self._lifecycle.run_seconds = seconds
        return late + saves[:_SAVES_A_SWEEP]

    def _lose(self, seen: Worker, why: str, read_until: int, tx: Tx) -> None:
        if tx.get(Worker, seen.id) == seen:
            self._registry.lose(tx, seen.id, why, read_until=read_until)

    def _time_out(self, seen: Task, timeout: float, tx: Tx) -> None:
        if task := still_running(tx.live, seen.id, seen.run):
            self._lifecycle.fail(tx, task, "timeout", f"The task timed out after {timeout:g} s.")


def _save_time(seen: Task, seconds: int, tx: Tx) -> None:
    if (task := still_running(tx.live, seen.id, seen.run)) and seconds > task.ran:  # every hub counts
        tx.put(replace(task, ran=seconds))
