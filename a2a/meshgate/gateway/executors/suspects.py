"""Asks workers for processes in which the suspects of a crash can run apart."""

import logging
import time
from collections import Counter

from meshgate.gateway.executors.worker_slots import WorkerExecutor, turns_on
from meshgate.gateway.executors.worker_sockets import WorkerLinks
from meshgate.gateway.tasks.queues import Queues
from meshgate.storage.rows import OpenChild, Task, Worker
from meshgate.wire import worker
from meshgate.wire.json import encode

MAX_APART = 8  # for one worker
PATIENCE_SECONDS = 120.0  # for the first of them to load its agents

log = logging.getLogger("meshgate")


class Suspects:
    """Tells workers how many separate processes the waiting suspects need. Call `sweep` often."""

    def __init__(self, links: WorkerLinks, executor: WorkerExecutor, queues: Queues) -> None:
        self._links, self._store, self._executor, self._queues = links, links.store, executor, queues
        self._since: dict[str, float] = {}  # by agent: when its suspects last had a worker of their own

    def sweep(self) -> None:
        waiting = {
            preset: count
            for preset, line in self._queues.ready.items()
            if (count := sum(len(tasks.tasks) for lane, tasks in line.items() if lane.suspect))
        }
        self._since = {preset: self._since.get(preset, time.monotonic()) for preset in waiting}
        self._executor.not_isolated &= waiting.keys()
        live, wanted = self._store.live, Counter[str]()
        for preset, count in waiting.items():
            able = [one for one in live.all(Worker) if preset in one.slots and one.hub and not one.draining]
            apart, parents = [one for one in able if one.apart], [one for one in able if one.isolates]
            busy = sum(bool(turns_on(live, one)) for one in apart)
            if parents:
                wanted[parents[0].link] += count + busy
            if apart or not parents:
                self._since[preset] = time.monotonic()
            if busy < len(apart) or self._gives_up(preset):
                self._store.write(lambda tx: self._executor.dispatch(tx, preset))  # noqa: B023
        for link, count in wanted.items():
            if socket := self._links.outlets.get(link):
                socket.send(encode(worker.Isolate(min(count, MAX_APART + self._for_children()))))

    def _for_children(self) -> int:
        """How many more are needed, lest each process hold a suspect that waits for a suspect child."""
        live = self._store.live
        turns = [task for one in live.all(Worker) if one.apart for task in turns_on(live, one)]
        waits = (live.group(OpenChild, "task", task.id) for task in turns)
        return sum(
            any((child := live.get(Task, row.child)) and child.suspect for row in rows) for rows in waits
        )

    def _gives_up(self, preset: str) -> bool:
        if preset in self._executor.not_isolated or time.monotonic() - self._since[preset] < PATIENCE_SECONDS:
            return False
        log.warning("No separate process has offered %r, so its crash suspects run with the rest.", preset)
        self._executor.not_isolated.add(preset)
        return True
