"""The members whose sockets are on this hub, and the commits' notices turned into their frames."""

from meshgate.mesh.outlet import Outlet, Parcel
from meshgate.mesh.run import peer
from meshgate.storage import notices
from meshgate.storage.rows import Presence
from meshgate.storage.store import Store
from meshgate.wire import mesh
from meshgate.wire.json import encode


class Switchboard:
    def __init__(self, store: Store) -> None:
        self.touched: set[Outlet] = set()  # flushed after each commit, so a batch is one write each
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
                self.touched.add(outlet)

    def _outcome(self, notice: notices.Reported) -> None:
        outlet = self._outlets.get(notice.watcher)
        to, status, error = notice.to, notice.status, notice.error
        if outlet and (outlet.mailbox or status not in ("queued", "expired")):
            outlet.frames += [encode(mesh.Delivery(one, to, status, error)) for one in notice.ids]
            self.touched.add(outlet)

    def _joined(self, notice: notices.Joined) -> None:
        self._tell_others(notice.presence, mesh.PresenceJoined(peer(notice.presence)))

    def _left(self, notice: notices.Left) -> None:
        self._tell_others(notice.presence, mesh.PresenceLeft(peer(notice.presence), notice.reason))

    def _tell_others(self, presence: Presence, frame: mesh.Frame) -> None:
        data = encode(frame)
        for presence_id, outlet in self._projects.get(presence.project, {}).items():
            if presence_id != presence.id:
                outlet.frames.append(data)
                self.touched.add(outlet)

    def _flush(self) -> None:
        while self.touched:
            self.touched.pop().flush()
