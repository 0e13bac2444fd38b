"""A member's view of its project: each frame from the hub goes to the part that it concerns."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from meshgate.client.mesh.activity import Activity
from meshgate.client.mesh.callbacks import CallbackQueue
from meshgate.client.mesh.connection import log
from meshgate.client.mesh.inbox import Inbox
from meshgate.client.mesh.outbox import MemberOutbox
from meshgate.errors import MeshgateError, NotConnected
from meshgate.wire import mesh
from meshgate.wire.mesh import Accepted, Claimed, Delivery, Error, Incoming, PresenceJoined, PresenceLeft
from meshgate.wire.text import printable
from meshgate.ws.link import Link

_RETRY_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class PresenceChange:
    """A peer came or went. Under the member's own name, its connection did."""

    name: str
    present: bool
    reason: str = ""


class Dispatcher:
    """Listens to a `HubSocket`, from one thread at a time. It must not block: no socket is read meanwhile."""

    def __init__(self, name: str, inbox: Inbox, outbox: MemberOutbox, events: CallbackQueue) -> None:
        self.on_presence: Callable[[PresenceChange], object] | None = None
        self.on_delivery: Callable[[Delivery], object] | None = None
        self.on_change: Callable[[], object] | None = None
        self.activity = Activity()
        self.presence_id: str | None = None  # None while there is no socket
        self.peers: dict[str, str] = {}  # name: presence id
        self.features: tuple[str, ...] = mesh.FEATURES
        self.error: MeshgateError | None = None  # why there is no socket
        self.ended = False  # no longer wanted, or refused for good
        self._name, self._inbox, self._outbox, self._events = name, inbox, outbox, events
        self._held: list[Incoming] = []
        self._retry_at = 0.0
        self._shown: object = None

    def connected(self, link: Link, claimed: Claimed) -> None:
        before, self.peers = self.peers, {peer.name: peer.presence_id for peer in claimed.peers}
        again = self.error is not None
        self.features, self.error = tuple(claimed.features or ()), None
        self._outbox.connected(link, again=again)
        self.presence_id = claimed.me.presence_id
        changes = [PresenceChange(self._name, True)]
        changes += [PresenceChange(name, False) for name in before if name not in self.peers]
        changes += [PresenceChange(name, True) for name in self.peers if again and name not in before]
        self._events.post(self.on_presence, changes)

    def received(self, link: Link, frames: list[mesh.HubFrame]) -> None:
        """Also called about once a second, with no frames."""
        now = time.monotonic()
        answers: list[Accepted | Delivery | Error] = []
        for frame in frames:
            if isinstance(frame, Incoming):
                self._held.append(frame)
            elif isinstance(frame, (Delivery, Error)):
                answers.append(frame)
            elif isinstance(frame, Accepted):
                answers.append(frame)
                self.activity.sent(frame.recipients, now)
            elif not isinstance(frame, Claimed):
                self._roster(frame)
        if answers and (outcomes := self._outbox.update(answers)):
            self.activity.delivered(outcomes, now)
            self._events.post(self.on_delivery, outcomes)
        if self._held and not self._outbox.resent_asks:
            arrived, self._held = self._held, []
            self.activity.received(arrived, now)
            self._inbox.offer(link, arrived)
        if self._outbox.parked and now >= self._retry_at:
            self._retry_at = now + _RETRY_SECONDS
            self._outbox.retry(link)
        self.activity.sweep(now)
        self._watch()

    def dropped(self, reason: MeshgateError) -> None:
        was_connected, self.presence_id, self.error = self.presence_id, None, reason
        self._held = []
        self._outbox.dropped()
        if was_connected and not self.ended:
            self._events.post(self.on_presence, [PresenceChange(self._name, False, str(reason))])
        self._watch()

    def stopped(self, reason: MeshgateError) -> None:
        self.presence_id, self.error, self.ended = None, reason, True
        self._outbox.dropped(reason)
        self._inbox.stop(reason)
        if not isinstance(reason, NotConnected):
            log.warning("%s has left the mesh for good: %s", self._name, printable(str(reason)))
            self._events.post(self.on_presence, [PresenceChange(self._name, False, str(reason))])
        self._watch()

    def names(self) -> list[str]:
        return sorted(self.peers) if self.presence_id else []

    def _roster(self, frame: PresenceJoined | PresenceLeft) -> None:
        name = frame.peer.name
        if isinstance(frame, PresenceJoined):
            self.peers[name] = frame.peer.presence_id
            self._retry_at = 0.0
            self._events.post(self.on_presence, [PresenceChange(name, True)])
        elif self.peers.get(name) == frame.peer.presence_id:  # not an older socket that closed late
            del self.peers[name]
            self.activity.left(name)
            self._events.post(self.on_presence, [PresenceChange(name, False, frame.reason)])

    def _watch(self) -> None:
        if on_change := self.on_change:
            states = self.activity.states(self._name, self.names(), time.monotonic())
            before, self._shown = self._shown, (self.presence_id, self.ended, states)
            if before != self._shown:
                self._events.post(lambda _: on_change(), [None])
