"""What a member has sent, kept until the hub has told all that became of it."""

import threading
import time
from collections.abc import Callable

import msgspec

from meshgate import errors
from meshgate.client.mesh.connection import GRACE_SECONDS, log
from meshgate.client.mesh.reactor import reactor
from meshgate.client.mesh.received import Received
from meshgate.errors import MeshgateError, MessageIdConflict, RecipientNotPresent, Timeout, Unavailable
from meshgate.wire.mesh import Accepted, Delivery, Error, Status
from meshgate.wire.text import quoted
from meshgate.ws.link import Link
from meshgate.ws.waiting import Waiters

WAIT_SECONDS = 30.0
MAX_UNACCEPTED_BYTES = 16 << 20  # beyond it a sender waits
MAX_KEPT_BYTES = 64 << 20  # beyond it the oldest outcomes are no longer followed
_OVERHEAD_BYTES = 1024


class Sent(msgspec.Struct, eq=False):
    """A message on its way. `ref` and `recipients` are set once the hub has stored it."""

    message_id: str
    to: str | None
    _outbox: "MemberOutbox"
    _frame: bytes
    _asking: bool
    _mail: bool
    ref: str = ""
    recipients: list[str] = []
    outcomes: dict[str, Status] = {}
    errors: dict[str, str] = {}  # why, for each recipient whose outcome is `failed`
    _resent: bool = False
    _refusal: MeshgateError | None = None
    _retry_reason: MeshgateError | None = None  # the last refusal that is worth a retry
    _reply: Received | None = None

    def __repr__(self) -> str:
        return f"Sent(ref={self.ref!r}, recipients={self.recipients}, outcomes={self.outcomes})"

    def accepted(self, timeout: float | None = WAIT_SECONDS) -> "Sent":
        """Waits until it is on the hub's disk, or raises the hub's refusal."""
        if not (self.ref or self._outbox.wait(self, lambda: bool(self.ref), timeout)):
            raise Timeout(
                f"The hub has not accepted {self.message_id} in {timeout:g} s. It is still offered."
            )
        return self

    def wait(self, timeout: float | None = WAIT_SECONDS, *, final: bool = False) -> dict[str, Status]:
        """Waits for an outcome from each recipient. `queued` counts as one, unless `final`.

        Mail that a present recipient has not taken when the time is up is `queued` too.
        """
        if self._has_outcomes(final) or self._outbox.wait(self, lambda: self._has_outcomes(final), timeout):
            return self.outcomes.copy()
        if self._mail and self.ref and not final:
            return {name: self.outcomes.get(name, "queued") for name in self.recipients}
        late = [name for name in self.recipients if self.outcomes.get(name, "queued") == "queued"]
        raise Timeout(f"{', '.join(late) or 'The hub'} did not take the message within {timeout:g} s.")

    def _has_outcomes(self, final: bool) -> bool:
        told = bool(self.ref) and len(self.outcomes) >= len(self.recipients)
        return told and not (final and "queued" in self.outcomes.values())

    def _is_undeliverable(self) -> bool:
        """Across a drop, `disconnected` may mean no more than that the acknowledgement was lost."""
        status = self.outcomes.get(self.to or "")
        return status in ("failed", "expired") or (status == "disconnected" and not self._resent)


class MemberOutbox:
    """A member's unfinished sends.

    After a reconnection all are sent again. The hub recognises a repeat, and tells its outcomes again.
    """

    def __init__(self) -> None:
        self.resent_asks: set[str] = set()  # resent questions, whose answers may come before their refs
        self.parked: set[str] = set()  # refused for now, to be sent again
        self._lock = threading.Lock()
        self._waiters = Waiters(self._lock)
        self._open: dict[str, Sent] = {}
        self._asks: dict[str, Sent] = {}  # by ref
        self._retry_reasons: dict[str | None, MeshgateError] = {}  # by the recipient of what is parked
        self._unaccepted_bytes = self._kept_bytes = 0
        self._link: Link | None = None
        self._alone = False  # the last send had no other in flight
        self._grace_ends = 0.0
        self._stopped: MeshgateError | None = None

    # For the program's threads.

    def add(self, message_id: str, to: str | None, frame: bytes, now: bool, asking: bool, mail: bool) -> Sent:
        """Written in the background, so a burst is one write; unless `now`, or sends come one by one."""
        with self._lock:
            if self._unaccepted_bytes > MAX_UNACCEPTED_BYTES or self._stopped:
                self._wait_for_room()
            if first := self._open.get(message_id):
                return self._repeated(first, frame, asking)
            sent = self._open[message_id] = Sent(message_id, to, self, frame, asking, mail)
            self._unaccepted_bytes += len(frame) + _OVERHEAD_BYTES
            was_alone, self._alone = self._alone, len(self._open) == 1
            link, now = self._link, now or (was_alone and self._alone)
            if to in self._retry_reasons:  # it must not overtake
                self._park(sent, self._retry_reasons[to])
            elif link:
                link.queue(frame)
        if link and now:
            link.flush()
        elif link:
            reactor.flush_soon(link.flush)
        return sent

    def wait(self, sent: Sent, done: Callable[[], bool], timeout: float | None) -> bool:
        """Says whether `done` came true in time. Raises if it never can."""
        with self._lock:
            self._waiters.wait_for(lambda: done() or sent._refusal or self._stopped, timeout)
            if done():
                return True
            if reason := sent._refusal or self._stopped:
                raise reason.with_traceback(None)
            return False

    def withdraw(self, sent: Sent, timeout: float, why: MeshgateError | None) -> MeshgateError | None:
        """Stops offering it, unless it is accepted. Gives the best reason that is known."""
        with self._lock:
            if not sent.ref and not sent._refusal:
                late = Timeout(
                    f"Not accepted within {timeout:g} s. {why or sent._retry_reason or 'It is slow.'} "
                    f"To try again with no risk of a repeat, send it with message_id={sent.message_id!r}."
                )
                self._refuse(sent, late)
                self._waiters.notify()
            return sent._refusal

    def reply_to(self, sent: Sent, timeout: float | None) -> Received | None:
        """Waits for the answer to an accepted question. A later one goes to the inbox."""
        try:
            self.wait(sent, lambda: bool(sent._reply) or sent._is_undeliverable(), timeout)
        finally:
            with self._lock:
                self._asks.pop(sent.ref, None)
                sent._asking = False
        if not sent._reply and sent._is_undeliverable():
            why = sent.errors.get(sent.to or "") or sent.outcomes[sent.to or ""]
            raise errors.DeliveryFailed(f"{sent.to} did not take {sent.ref}: {why}")
        return sent._reply

    def drain(self, timeout: float) -> None:
        with self._lock:
            self._waiters.wait_for(lambda: not (self._unaccepted_bytes and self._link), timeout)

    # For the connection's thread.

    def connected(self, link: Link, *, again: bool) -> None:
        with self._lock:
            if self._stopped:
                return
            self._link = link
            self._grace_ends = time.monotonic() + GRACE_SECONDS if again else 0.0
            self.parked, self._retry_reasons = set(), {}
            self.resent_asks = {key for key, sent in self._open.items() if sent._asking and not sent.ref}
            for sent in self._open.values():
                sent._resent = again
                link.queue(sent._frame)
        link.flush()

    def dropped(self, stopped: MeshgateError | None = None) -> None:
        with self._lock:
            self._link = None
            self._stopped = self._stopped or stopped
            self._waiters.notify()

    def update(self, frames: list[Accepted | Delivery | Error]) -> list[Delivery]:
        """Applies the hub's answers, and returns the outcomes that are new."""
        news = []
        with self._lock:
            for frame in frames:
                if isinstance(frame, Delivery):
                    sent = self._open.get(frame.message_id)
                    if not sent or self._outcome(sent, frame):
                        news.append(frame)
                    continue
                self.resent_asks.discard(frame.request_id or "")
                sent = self._open.get(frame.request_id or "")
                if isinstance(frame, Error):
                    self._error(sent, frame)
                elif sent and not sent.ref:
                    self._accept(sent, frame)
            self._waiters.notify()
        return news

    def answer(self, reply: Received) -> bool:
        """Hands a message to the `ask` that waits for it, if one does."""
        with self._lock:
            sent = self._asks.get(reply.reply_to or "")
            if not sent or sent.to != reply.sender or sent._reply:
                return False
            sent._reply = reply
            self._waiters.notify()
            return True

    def retry(self, link: Link) -> None:
        with self._lock:
            for message_id, sent in self._open.items():  # in the order of sending
                if message_id in self.parked:
                    link.queue(sent._frame)
            self.parked, self._retry_reasons = set(), {}
        link.flush()

    # All that follows runs under the lock.

    def _wait_for_room(self) -> None:
        room = self._waiters.wait_for(
            lambda: self._unaccepted_bytes <= MAX_UNACCEPTED_BYTES or self._stopped, WAIT_SECONDS
        )
        if self._stopped:
            raise self._stopped.with_traceback(None)
        if not room:
            raise Timeout(f"The hub has accepted nothing for {WAIT_SECONDS:g} s, so this was not sent.")

    def _repeated(self, first: Sent, frame: bytes, asking: bool) -> Sent:
        if first._frame != frame or asking:
            raise MessageIdConflict(f"The id {quoted(first.message_id)} is another message's. Use a new one.")
        return first

    def _accept(self, sent: Sent, frame: Accepted) -> None:
        sent.recipients = frame.recipients
        sent.ref = frame.message.message_ref
        size = len(sent._frame) + _OVERHEAD_BYTES
        self._unaccepted_bytes -= size
        self._kept_bytes += size
        if sent._asking:
            self._asks[sent.ref] = sent
        if len(sent.outcomes) >= len(sent.recipients) and sent._has_outcomes(True):
            self._forget(sent)
        elif self._kept_bytes > MAX_KEPT_BYTES:
            for old in [one for one in self._open.values() if one.ref]:
                if self._kept_bytes > MAX_KEPT_BYTES // 2:
                    self._forget(old)

    def _outcome(self, sent: Sent, frame: Delivery) -> bool:
        outcomes = sent.outcomes
        if frame.to in outcomes and (outcomes[frame.to] != "queued" or frame.status == "queued"):
            return False
        if frame.error:
            sent.errors[frame.to] = frame.error
        outcomes[frame.to] = frame.status
        if len(outcomes) >= len(sent.recipients) and sent._has_outcomes(True):
            self._forget(sent)
        return True

    def _error(self, sent: Sent | None, frame: Error) -> None:
        error = errors.from_code(frame.code, frame.message)
        peers_are_due = time.monotonic() < self._grace_ends
        if not sent:
            log.info("The hub reported %s: %s", quoted(frame.code), quoted(frame.message, 300))
        elif isinstance(error, Unavailable | errors.RateLimited) or (
            isinstance(error, RecipientNotPresent) and peers_are_due
        ):
            self._park(sent, error)
        else:
            self._refuse(sent, error)

    def _park(self, sent: Sent, reason: MeshgateError) -> None:
        self.parked.add(sent.message_id)
        self._retry_reasons[sent.to] = sent._retry_reason = reason

    def _refuse(self, sent: Sent, reason: MeshgateError) -> None:
        sent._refusal = reason
        self._forget(sent)

    def _forget(self, sent: Sent) -> None:
        del self._open[sent.message_id]
        if sent.ref:
            self._kept_bytes -= len(sent._frame) + _OVERHEAD_BYTES
        else:
            self._unaccepted_bytes -= len(sent._frame) + _OVERHEAD_BYTES
        sent._frame = b""
