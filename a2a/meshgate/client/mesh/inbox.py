"""The messages that wait for the program, and the answers that the hub is owed for them."""

import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable

from meshgate.client.mesh.attachments import AttachmentFolder
from meshgate.client.mesh.reactor import reactor
from meshgate.client.mesh.received import Received
from meshgate.errors import MeshgateError, Refused
from meshgate.wire import content
from meshgate.wire.json import encode
from meshgate.wire.mesh import MAX_ERROR_BYTES, Delivered, DeliveryFailed, Incoming, Message
from meshgate.ws.link import Link

MAX_BYTES = 64 << 20
_MAIL_COUNT, _MAIL_BYTES = 10_000, 256 << 20  # what a mailbox holds
_REMEMBERED_ANSWERS = 2 * _MAIL_COUNT


class Inbox:
    """A member's received messages. To answer one is to acknowledge it to the hub.

    Mail, which the hub offers again until it is answered, is answered when the program has taken it.
    So is everything, if `late`. Otherwise a message is answered as soon as it is in here.
    """

    def __init__(
        self, folder: AttachmentFolder, claim: Callable[[Received], bool], *, size: int, late: bool
    ) -> None:
        """`claim` may take a reply out of turn."""
        self.on_arrival: Callable[[], None] = self._wake
        self._folder, self._claim, self._size, self._late = folder, claim, size, late
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._messages: deque[Received] = deque()
        self._bytes_in = self._bytes_out = 0
        self._owed: dict[str, tuple[Link, bool]] = {}  # the socket that offered it last, and if it is mail
        self._settled: deque[tuple[str, str | None]] = deque()  # ids and errors, for the next `flush`
        self._answered: OrderedDict[str, bytes] = OrderedDict()  # in case the answer was lost
        self._stopped: MeshgateError | None = None

    def offer(self, link: Link, frames: list[Incoming]) -> None:
        """For the connection's thread alone."""
        if self._stopped:
            return
        fresh: list[Received] = []
        answers = []
        owed_to = (link, False), (link, True)
        for frame in frames:
            message = frame.message
            late = frame.queued or self._late
            if frame.queued and self._is_repeat(link, message.message_id):
                continue
            try:
                received = Received.of(message, self._folder)
                if late:
                    self._owed[message.message_id] = owed_to[frame.queued]
                if not (message.reply_to and self._claim(received)):
                    self._reserve(message, len(fresh), frame.queued)
                    fresh.append(received)
            except (MeshgateError, OSError) as error:
                self._owed.pop(message.message_id, None)
                answers.append(_answer(message.message_id, str(error)))
            else:
                if not late:
                    answers.append(encode(Delivered(message.message_id)))
        with self._lock:
            if self._stopped:  # since this began: nobody is left to take them
                return
            self._messages += fresh
            if answers:  # ahead of any close frame
                link.queue(*answers)
        if link.backlog:
            link.flush()
        if fresh:
            self.on_arrival()

    def poll(self) -> Received | None:
        """The next message, to `settle`, if one is here."""
        with self._lock:
            return self._pop() if self._messages else None

    def take(self, timeout: float | None) -> Received | None:
        """The next message, to `settle`; or None after `timeout`. Once stopped and empty, it raises why."""
        with self._lock:
            if not self._messages:
                seconds = timeout and min(timeout, threading.TIMEOUT_MAX)
                self._changed.wait_for(lambda: self._messages or self._stopped, seconds)
                if not self._messages:
                    if self._stopped:
                        raise self._stopped.with_traceback(None)
                    return None
            received = self._pop()
            if self._messages:
                self._changed.notify()
            return received

    def peek(self) -> list[Received]:
        with self._lock:
            return list(self._messages)

    def settle(self, received: Received, error: str | None = None) -> Received:
        """Answers the hub, if that is still owed."""
        if (message_id := received.wire.message_id) in self._owed:
            self._settled.append((message_id, error))
            reactor.flush_soon(self.flush, last=not self._messages)
        return received

    def flush(self) -> None:
        answers: defaultdict[Link, list[bytes]] = defaultdict(list)
        with self._lock:
            while self._settled:
                message_id, error = self._settled.popleft()
                if owed := self._owed.pop(message_id, None):
                    answers[owed[0]].append(answer := _answer(message_id, error))
                    if owed[1]:
                        self._answered[message_id] = answer
            while len(self._answered) > _REMEMBERED_ANSWERS:
                self._answered.popitem(last=False)
            for link, frames in answers.items():  # ahead of any close frame
                link.queue(*frames)
        for link in answers:
            link.flush()

    def stop(self, reason: MeshgateError) -> None:
        """What the hub was told had arrived can still be taken. The rest stays the hub's."""
        with self._lock:
            self._stopped = self._stopped or reason
            self._messages = deque(one for one in self._messages if one.message_id not in self._owed)
            self._changed.notify_all()

    def _wake(self) -> None:
        with self._lock:
            self._changed.notify()

    def _pop(self) -> Received:
        received = self._messages.popleft()
        self._bytes_out += _size(received.wire)
        return received

    def _is_repeat(self, link: Link, message_id: str) -> bool:
        with self._lock:
            if message_id in self._owed:
                self._owed[message_id] = link, True
            elif message_id in self._answered:
                link.queue(self._answered[message_id])
            else:
                return False
            return True

    def _reserve(self, message: Message, ahead: int, mail: bool) -> None:
        """A whole mailbox fits on top of the rest, because mail that is refused is gone from it."""
        count, size = (self._size + _MAIL_COUNT, MAX_BYTES + _MAIL_BYTES) if mail else (self._size, MAX_BYTES)
        total = self._bytes_in + _size(message)
        if len(self._messages) + ahead >= count or total - self._bytes_out > size:
            raise Refused("The recipient's inbox is full. Send again later, or with queue.")
        self._bytes_in = total


def _size(message: Message) -> int:
    if message.attachments:
        return content.size(message.payload, message.attachments)
    return message.payload.uncompressed_bytes


def _answer(message_id: str, error: str | None) -> bytes:
    if error is None:
        return encode(Delivered(message_id))
    short = error.encode(errors="replace")[:MAX_ERROR_BYTES].decode(errors="ignore")
    return encode(DeliveryFailed(message_id, short))
