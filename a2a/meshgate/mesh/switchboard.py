"""The members whose sockets are on this hub, and the commits' notices turned into their frames."""

import time
from collections import OrderedDict

import gevent

from meshgate.mesh.outlet import Outlet, Parcel
from meshgate.mesh.run import peer
from meshgate.storage import notices
from meshgate.storage.rows import Presence
from meshgate.storage.store import Store
from meshgate.wire import mesh
from meshgate.wire.json import encode

FLUSH_SECONDS = 0.02  # what is left after this follows in the background
FLUSH_FRAMES = 2000  # to one socket at a time


class Switchboard:
    """Routes each commit's notices to the outlets of the members that they concern."""

    def __init__(self, store: Store) -> None:
        # Those with frames to send. They are flushed after each commit, so a batch is one write each.
        self.touched: OrderedDict[Outlet, None] = OrderedDict()
        self._flushing_later = False
        self._outlets: dict[str, Outlet] = {}
        self._projects: dict[str, dict[str, Outlet]] = {}
        store.listen(notices.Posted, self._posted)
        store.listen(notices.Reported, self._outcome)
        store.listen(notices.Joined, self._joined)
        store.listen(notices.Left, self._left)
        store.after_each_commit(self._flush)

    def plug(self, presence: Presence, outlet: Outlet) -> None:
        self._outlets[presence.id] = outlet
        self._projects.setdefault(presence.project, {})[presence.id] = outlet

    def unplug(self, presence: Presence) -> None:
        if self._outlets.pop(presence.id, None):
            del self._projects[presence.project][presence.id]
            if not self._projects[presence.project]:
                del self._projects[presence.project]

    def _posted(self, notice: notices.Posted) -> None:
        parcels: dict[bool, Parcel] = {}
        for presence_id in notice.to:
            if outlet := self._outlets.get(presence_id):
                if outlet.auto not in parcels:  # mail has one recipient, so only `auto` varies
                    parcels[outlet.auto] = outlet.parcel(notice.ids, notice.messages, notice.mail)
                outlet.deliver(parcels[outlet.auto])
                self.touched[outlet] = None

    def _outcome(self, notice: notices.Reported) -> None:
        outlet = self._outlets.get(notice.watcher)
        status, error = notice.status, notice.error
        if outlet and (outlet.mailbox or status not in ("queued", "expired")):
            outlet.frames += [
                encode(mesh.Delivery(one, to, status, error)) for to in notice.to for one in notice.ids
            ]
            self.touched[outlet] = None

    def _joined(self, notice: notices.Joined) -> None:
        self._tell_others(notice.presence, [encode(mesh.PresenceJoined(peer(notice.presence)))])

    def _left(self, notice: notices.Left) -> None:
        frames = [encode(mesh.PresenceLeft(peer(one), notice.reason)) for one in notice.presences]
        first = notice.presences[0]
        if first.id not in self._outlets:
            self._tell_others(first, frames)
            return
        # Their sockets are still open here, so this hub is stopping, and nothing may be left for later.
        for presence, frame in zip(notice.presences, frames, strict=True):
            self._tell_others(presence, [frame])
        while self.touched:
            self.touched.popitem()[0].flush()

    def _tell_others(self, presence: Presence, frames: list[bytes]) -> None:
        for presence_id, outlet in self._projects.get(presence.project, {}).items():
            if presence_id != presence.id:
                outlet.frames += frames
                self.touched[outlet] = None

    def _flush(self) -> None:
        deadline = time.monotonic() + FLUSH_SECONDS
        while self.touched:
            outlet, _ = self.touched.popitem(last=False)
            outlet.flush(FLUSH_FRAMES)
            if outlet.frames:
                self.touched[outlet] = None
            if time.monotonic() >= deadline:
                break
        if self.touched and not self._flushing_later:
            self._flushing_later = True
            gevent.spawn_later(0.001, self._flush_later)

    def _flush_later(self) -> None:
        self._flushing_later = False
        self._flush()
