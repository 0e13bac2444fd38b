"""Recent traffic, for a chart: the counters of all the hubs, read every few seconds."""

import time
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import gevent

from meshgate.control.core import Core
from meshgate.storage.rows import HubRow

SLOTS = 60
SLOT_SECONDS = 5


class Slot(NamedTuple):
    requests: int
    created: int
    failed: int


class Pulse:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._readings = deque([self._read()] * SLOTS, SLOTS)
        gevent.spawn(self._keep_reading)

    def slots(self) -> list[Slot]:
        """Oldest first; the last is still filling. A hub that leaves takes its counts along, hence `max`."""
        return [
            Slot(*(max(now - then, 0) for then, now in zip(*pair, strict=True)))
            for pair in pairwise([*self._readings, self._read()])
        ]

    def _keep_reading(self) -> None:
        while True:
            gevent.sleep(SLOT_SECONDS - time.time() % SLOT_SECONDS)  # by the clock, so that hubs agree
            self._readings.append(self._read())

    def _read(self) -> Slot:
        counts = list(self._core.gateway.stats.by_server.values())
        for hub in self._core.store.live.all(HubRow):
            if hub.id != self._core.cluster.id:
                counts += hub.report.get("byServer", {}).values()
        return Slot(*(sum(one.get(name, 0) for one in counts) for name in Slot._fields))
