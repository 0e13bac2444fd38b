"""What goes out to one member: messages in order, its mailbox first, and no more than it can take."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import gevent
from gevent.event import Event

from meshgate.errors import Unavailable
from meshgate.mesh.history import serialised
from meshgate.storage.rows import Delivery, Mail, Message
from meshgate.storage.store import Store
from meshgate.ws import link

MAX_UNACKNOWLEDGED = 20_000
MAIL_WINDOW = 1000
MAIL_WINDOW_BYTES = 16 << 20

Offered = tuple[int, int, int]  # the first sequence of a message's run, its place there, and its size


class Parcel(NamedTuple):
    """A run of messages, ready for any number of outlets."""

    frames: list[bytes]
    offered: dict[str, Offered]  # by message id
    size: int


class Outlet:
    """The frames that wait for one member's socket, and the messages that it has yet to acknowledge."""

    __slots__ = (
        "_acknowledged",
        "_held",
        "_held_bytes",
        "_pending",
        "_pending_bytes",
        "auto",
        "frames",
        "link",
        "mailbox",
    )

    def __init__(self, socket: link.Link) -> None:
        self.link = socket
        self.frames: list[bytes] = []  # to leave at the next flush
        self.auto = self.mailbox = False  # the features that it asked for
        self._pending: dict[str, Offered] = {}
        self._pending_bytes = 0
        self._held: deque[Parcel] | None = None  # new messages, while old mail goes out
        self._held_bytes = 0
        self._acknowledged: Event | None = None

    def parcel(self, ids: list[str], messages: list[Message], mail: bool) -> Parcel:
        end = b',"queued":true}' if mail and self.mailbox else b"}"
        frames = [b'{"type":"message","message":%b%b' % (serialised(one, self.auto), end) for one in messages]
        first, sizes = messages[0].sequence, [one.size for one in messages]
        offered = {ids[place]: (first, place, size) for place, size in enumerate(sizes)}
        return Parcel(frames, offered, sum(sizes))

    def deliver(self, parcel: Parcel) -> None:
        if self._held is None:
            self._offer(parcel)
        elif self._held_bytes < link.MAX_BACKLOG_BYTES:
            self._held.append(parcel)
            self._held_bytes += 2 * sum(map(len, parcel.frames))
        else:
            self.link.abort(link.POLICY, "too slow: catch up from history")

    def flush(self, limit: int | None = None) -> None:
        """Sends the frames that wait, or the first `limit` of them."""
        self.link.send(*self.frames[:limit])
        del self.frames[:limit]

    def answered(self, message_id: str) -> Offered | None:
        """None if no answer to it is awaited."""
        if offered := self._pending.pop(message_id, None):
            self._pending_bytes -= offered[2]
        if self._acknowledged:
            self._acknowledged.set()
        return offered

    def begin_with(self, store: Store, mail: list[Mail]) -> None:
        self._held, self._acknowledged = deque(), Event()
        gevent.spawn(self._send_mail, store, iter(mail))

    def _offer(self, parcel: Parcel) -> None:
        if len(self._pending) + len(parcel.frames) > MAX_UNACKNOWLEDGED:
            self.link.abort(link.POLICY, "too slow: answer each message with delivered")
            return
        self._pending |= parcel.offered
        self._pending_bytes += parcel.size
        self.frames += parcel.frames

    def _send_mail(self, store: Store, mail: Iterator[Mail]) -> None:
        assert self._held is not None
        try:
            while not self.link.closed and (some := list(islice(mail, 50))):
                for one in some:
                    self._wait_for_window()
                    self._offer_mail(store, (one.project, one.sequence))
                self.flush()
                gevent.sleep(0.001)
        except Unavailable:
            self.link.abort(link.TRY_LATER, "storage is unavailable")
        while self._held:
            self.flush()
            self.link.wait_for_room(MAIL_WINDOW_BYTES)
            self._offer(self._held.popleft())
        self._held = self._acknowledged = None
        self.flush()

    def _offer_mail(self, store: Store, key: tuple[str, int]) -> None:
        message, delivery = store.read(lambda db: (db.get(Message, key), db.get(Delivery, key)))
        if message and delivery:
            self._offer(self.parcel(delivery.ids, [message], True))

    def _wait_for_window(self) -> None:
        assert self._acknowledged
        while not self.link.closed and (
            len(self._pending) >= MAIL_WINDOW or self._pending_bytes >= MAIL_WINDOW_BYTES
        ):
            self.flush()
            self._acknowledged.clear()
            self._acknowledged.wait(1)
