"""Ends what has waited too long: turns over their budget, workers that are gone, tasks with no worker.

Waits are timed on this process's monotonic clock, so a wall clock that jumps ends nothing.
"""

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
from meshgate.wire.text import now_us
from meshgate.wire.worker import LEASE_SECONDS

HUNG_UP_SECONDS = 5.0  # enough to come back through a proxy that restarted
NO_WORKER_SECONDS = 30.0


class Deadlines:
    def __init__(
        self, store: Store, lifecycle: Lifecycle, registry: WorkerRegistry, home: Home, budget_ms: int
    ) -> None:
        self._store, self._lifecycle, self._registry, self._home = store, lifecycle, registry, home
        self._budget = budget_ms / 1000
        self._due: list[Callable[[Tx], None]] = []
        self._seen: dict[Hashable, float] = {}
        # A turn that ran before this process began has used some of its budget.
        self._began: dict[Hashable, float] = {
            (task.id, task.run): time.monotonic() - max(0, now_us() - task.started) / 1e6
            for task in store.live.all(Task)
        }

    def tidy(self) -> None:
        self._home.remove_dead_locks(keep={one.id for one in self._store.live.all(Worker)})

    def sweep(self) -> None:
        self._seen, self._due = {}, []
        if not self._store.fault:  # else workers cannot come back, and their leases begin again
            self._check_workers()
        self._check_tasks()
        self._began = self._seen
        if due := self._due:
            self._store.write(lambda tx: [step(tx) for step in due])

    def _waited(self, what: Hashable) -> float:
        now = time.monotonic()
        self._seen[what] = began = self._began.get(what, now)
        return now - began

    def _check_workers(self) -> None:
        for one in self._store.live.all(Worker):
            if one.hub:
                continue
            if self._home.has_died(one.id):
                self._due.append(partial(self._lose, one, "The worker died"))
            elif self._waited(one.id) > self._lease(one):
                self._due.append(partial(self._lose, one, "The worker was lost"))

    def _lease(self, one: Worker) -> float:
        known_alive = self._home.worker_lock(one.id).exists()
        return HUNG_UP_SECONDS if one.hung_up and not known_alive else LEASE_SECONDS

    def _check_tasks(self) -> None:
        live = self._store.live
        offered = {preset for one in live.all(Worker) if not one.draining for preset in one.slots}
        for task in live.all(Task):
            if task.phase == "running":
                timeout = presets.resolve(live, task.preset)[1].timeout
                budget = self._budget if timeout is None else timeout
                if budget and self._waited((task.id, task.run)) > budget:
                    why = f"The task timed out after {budget:g} s."
                    self._due.append(partial(self._fail, task, "timeout", why))
            elif task.preset in offered or task.executor != "worker" or task.merged_into or self._store.fault:
                continue
            elif self._waited(task.id) > NO_WORKER_SECONDS:
                why = (
                    f"No worker has offered the agent {task.preset!r} for {NO_WORKER_SECONDS:g} s. Start one."
                )
                self._due.append(partial(self._fail, task, "no_worker", why))

    def _lose(self, seen: Worker, why: str, tx: Tx) -> None:
        if tx.get(Worker, seen.id) == seen:
            self._registry.lose(tx, seen.id, why)

    def _fail(self, seen: Task, code: str, why: str, tx: Tx) -> None:
        task = tx.live.get(Task, seen.id)
        if task and task.run == seen.run:
            self._lifecycle.fail(tx, task, code, why)
