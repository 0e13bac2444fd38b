"""Agents that no worker offers. Their tasks wait, and say so; only after a long time do they fail."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile

from meshgate.errors import Unavailable
from meshgate.gateway.tasks.deadlines import FairClock
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.storage.rows import PresetRow, Task, Worker
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a
from meshgate.wire.text import now_us

TELL_AFTER_SECONDS = 3.0  # a deploy or a restart is over sooner
REFUSE_AFTER_SECONDS = 60.0
_TASKS_A_WRITE = 400


def no_worker(preset: str) -> Unavailable:
    return Unavailable(
        f"No worker has offered the agent {preset!r} for over {REFUSE_AFTER_SECONDS:g} s. "
        "Nothing was stored. Send it again later, or with returnImmediately to have it wait for one."
    )


class Absences:
    """Counts how long each agent has had no worker. Call `sweep` often."""

    def __init__(self, store: Store, lifecycle: Lifecycle, wait_for_worker_ms: int) -> None:
        self.seconds: dict[str, float] = {}  # for which each absent agent has had no worker
        self._store, self._lifecycle, self._queues = store, lifecycle, lifecycle.queues
        self._limit, self._clock = wait_for_worker_ms / 1000, FairClock(store)
        self._told: dict[str, int] = {}  # by agent: the ticket up to which its tasks say that they wait

    def is_long(self, preset: str) -> bool:
        return self.seconds.get(preset, 0) > REFUSE_AFTER_SECONDS and preset not in self.offered()

    def offered(self) -> set[str]:
        able = [one for one in self._store.live.all(Worker) if one.hub and not (one.draining or one.apart)]
        return {preset for one in able for preset in one.slots}

    def sweep(self) -> None:
        passed, offered = self._clock.tick(), self.offered()
        absent = [row.name for row in self._store.live.all(PresetRow) if row.name not in offered]
        self.seconds = {name: self.seconds.get(name, -passed) + passed for name in absent}
        self._told = {name: self._told.get(name, 0) for name in absent}
        loads = self._queues.by_preset() if absent else {}
        for preset in loads.keys() & absent:
            waiting = [load.waiting for load in loads[preset]]
            if self.seconds[preset] > self._limit:
                old = [one for tasks in waiting for one in takewhile(self._has_waited_out, tasks)]
                self._for_each(preset, old, self._give_up)
            if self.seconds[preset] > min(TELL_AFTER_SECONDS, self._limit / 2):
                told, ticket = self._told[preset], self._queues.ticket
                self._for_each(preset, [one for tasks in waiting for one in _after(tasks, told)], self._tell)
                self._told[preset] = ticket

    def _has_waited_out(self, task_id: str) -> bool:
        task = self._store.live.get(Task, task_id)
        return bool(task and now_us() - task.submitted > self._limit * 1e6)

    def _for_each(self, preset: str, task_ids: list[str], change: Callable[[Tx, Task], None]) -> None:
        def write(some: list[str], tx: Tx) -> None:
            for task_id in some:
                if (task := tx.live.get(Task, task_id)) and task.phase in ("held", "ready"):
                    change(tx, task)

        for start in range(0, len(task_ids), _TASKS_A_WRITE):
            if preset not in self.offered():
                self._store.write(partial(write, task_ids[start : start + _TASKS_A_WRITE]))

    def _tell(self, tx: Tx, task: Task) -> None:
        text = f"Waiting for a worker that offers the agent {task.preset!r} and has a free slot."
        if task.status_text != text:
            self._lifecycle.set_status(tx, task, task.state, [a2a.Part(text)])

    def _give_up(self, tx: Tx, task: Task) -> None:
        why = f"No worker has offered the agent {task.preset!r} for {self._limit:g} s (wait_for_worker_ms)."
        self._lifecycle.fail(tx, task, "no_worker", why)


def _after(tickets: dict[str, int], ticket: int) -> list[str]:
    return list(takewhile(lambda task_id: tickets[task_id] > ticket, reversed(tickets)))[::-1]
