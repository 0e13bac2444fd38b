"""The hubs on this store: which are alive, and which one does the jobs that only one may do."""

import logging
import os
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import gevent

from meshgate import locks
from meshgate.errors import Unavailable
from meshgate.home import Home
from meshgate.storage.chores import repeat
from meshgate.storage.rows import HubRow
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire.mesh import LeaveReason
from meshgate.wire.text import new_id

BEAT_SECONDS = 1.0
MISSED_BEATS = 8  # counted in our own beats, so neither a clock nor a database outage kills a hub

log = logging.getLogger("meshgate")


class Cluster:
    """This hub's membership among the hubs of its store, kept up by heartbeats."""

    def __init__(self, store: Store, home: Home, on_lost: Callable[[str], None]) -> None:
        self.id = new_id()
        self.on_gone: list[Callable[[Tx, str, LeaveReason], None]] = []  # tidy up after a hub
        self.report: Callable[[], dict[str, Any]] = dict
        self._store, self._home, self._on_lost = store, home, on_lost
        self._label = f"{socket.gethostname()} pid {os.getpid()}"
        self._missed: dict[tuple[str, int], int] = {}

    @property
    def leads(self) -> bool:
        return self.id == min((hub.id for hub in self._store.live.all(HubRow)), default="")

    def join(self) -> None:
        lock = self._home.worker_lock(self.id)
        lock.parent.mkdir(exist_ok=True)
        locks.acquire(lock)
        self._store.write(self._join)
        self._beating = gevent.spawn_later(BEAT_SECONDS, repeat, self._heartbeat, BEAT_SECONDS)

    def leave(self) -> None:
        self._beating.kill()
        self._store.write(lambda tx: self._remove(tx, self.id, "hub_shutdown"))

    def check_member(self, tx: Tx) -> None:
        """Before a write ties something to this hub: once it has left, nobody would untie that."""
        if not tx.get(HubRow, self.id):
            raise Unavailable("This hub is stopping. Connect again.")

    def _join(self, tx: Tx) -> None:
        for hub in list(tx.live.all(HubRow)):
            if not self._store.bus.shared or self._home.has_died(hub.id):
                self._remove(tx, hub.id, "hub_shutdown")
        tx.put(HubRow(self.id, self._label))

    def _heartbeat(self) -> None:
        if self._store.bus.shared or self._store.fault:  # alone, it only finds out when storage is back
            self._store.write(self._beat)
            self._count_missed_beats()

    def _beat(self, tx: Tx) -> None:
        if me := tx.get(HubRow, self.id):
            tx.put(HubRow(self.id, self._label, me.beat + 1, self.report() if self._store.bus.shared else {}))
        else:
            tx.after(partial(self._on_lost, "the other hubs took it for dead"))
        for hub in list(tx.live.all(HubRow)):
            if self._missed.get((hub.id, hub.beat), 0) >= MISSED_BEATS or self._home.has_died(hub.id):
                tx.after(partial(log.warning, "The hub on %s has gone silent.", hub.label))
                self._remove(tx, hub.id, "heartbeat_timeout")

    def _count_missed_beats(self) -> None:
        beats = [(hub.id, hub.beat) for hub in self._store.live.all(HubRow)]
        self._missed = {beat: self._missed.get(beat, 0) + 1 for beat in beats}

    def _remove(self, tx: Tx, hub_id: str, reason: LeaveReason) -> None:
        tx.delete(HubRow(hub_id, ""))
        tx.after(partial(self._home.worker_lock(hub_id).unlink, missing_ok=True))
        for tidy in self.on_gone:
            tidy(tx, hub_id, reason)
