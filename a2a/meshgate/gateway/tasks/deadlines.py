"""Ends what has taken too long: turns over their timeout, and the leases of workers that are gone."""

import time
from collections.abc import Callable, Hashable
from functools import partial

from meshgate.gateway.catalog import presets
from meshgate.gateway.executors.workers import WorkerRegistry
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.home import Home
from meshgate.storage.rows import Task, Worker
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire.worker import LEASE_SECONDS

HUNG_UP_SECONDS = 5.0  # enough to come back through a proxy that restarted
_LONGEST_TICK_SECONDS = 1.0  # a longer gap between two sweeps means that the hub itself stood still


class FairClock:
    """Time that passes only while this hub runs, and its store takes writes. The wall clock plays no part."""

    def __init__(self, store: Store) -> None:
        self._store, self._last = store, time.monotonic()

    def tick(self) -> float:
        """The seconds that count, since the last tick."""
        last, self._last = self._last, time.monotonic()
        return 0.0 if self._store.stalled else min(self._last - last, _LONGEST_TICK_SECONDS)


class Deadlines:
    def __init__(
        self, store: Store, lifecycle: Lifecycle, registry: WorkerRegistry, home: Home, timeout_ms: int
    ) -> None:
        self._store, self._lifecycle, self._registry, self._home = store, lifecycle, registry, home
        self._timeout, self._clock = timeout_ms / 1000, FairClock(store)
        self._before: dict[Hashable, float] = {}  # the seconds that each lease and run has had
        self._waited: dict[Hashable, float] = {}

    def tidy(self) -> None:
        self._home.remove_dead_locks(keep={one.id for one in self._store.live.all(Worker)})

    def sweep(self) -> None:
        passed = self._clock.tick()
        self._before, self._waited = self._waited, {}
        if due := [*self._lost_workers(passed), *self._late_turns(passed)]:
            self._store.write(lambda tx: [step(tx) for step in due])

    def _add(self, what: Hashable, passed: float) -> float:
        waited = self._waited[what] = self._before.get(what, -passed) + passed
        return waited

    def _lost_workers(self, passed: float) -> list[Callable[[Tx], None]]:
        due: list[Callable[[Tx], None]] = []
        for one in self._store.live.all(Worker):
            if not one.hub and self._home.has_died(one.id):
                due.append(partial(self._lose, one, "The worker died"))
            elif not one.hub and self._add(one.id, passed) > self._lease(one):
                due.append(partial(self._lose, one, "The worker was lost"))
        return due

    def _lease(self, one: Worker) -> float:
        known_alive = self._home.worker_lock(one.id).exists()
        return HUNG_UP_SECONDS if one.hung_up and not known_alive else LEASE_SECONDS

    def _late_turns(self, passed: float) -> list[Callable[[Tx], None]]:
        live = self._store.live
        due: list[Callable[[Tx], None]] = []
        for worker_id, preset in live.groups(Task, "slot"):
            own, holder = presets.resolve(live, preset)[1].timeout, live.get(Worker, worker_id)
            timeout = self._timeout if own is None else own
            counted = 0.0 if holder and not holder.hub else passed  # with no socket it cannot report
            for task in live.group(Task, "slot", (worker_id, preset)) if timeout else ():
                by_a_member = task.parent and task.executor == "member"  # its parent says how long it waits
                if not by_a_member and task.used / 1e6 + self._add((task.id, task.run), counted) > timeout:
                    due.append(partial(self._time_out, task, timeout))
        return due

    def _lose(self, seen: Worker, why: str, tx: Tx) -> None:
        if tx.get(Worker, seen.id) == seen:
            self._registry.lose(tx, seen.id, why)

    def _time_out(self, seen: Task, timeout: float, tx: Tx) -> None:
        task = tx.live.get(Task, seen.id)
        if task and task.run == seen.run and task.phase == "running":
            self._lifecycle.fail(tx, task, "timeout", f"The task timed out after {timeout:g} s.")
