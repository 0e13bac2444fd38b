"""Runs the program's callbacks away from the socket, so that a slow one never keeps it unread."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from meshgate.client.mesh.activity import Activity
from meshgate.client.mesh.connection import log
from meshgate.client.mesh.inbox import Inbox
from meshgate.client.mesh.reactor import reactor
from meshgate.client.mesh.received import Received
from meshgate.ws.waiting import Waiters

MAX_WAITING_EVENTS = 200_000

T = TypeVar("T")


class SerialJob:
    """Runs `work` in the shared pool after each `schedule`, and never twice at once.

    It waits for `joined`, because a callback mostly uses the member that `join` has yet to return.
    """

    def __init__(self, work: Callable[[], None], joined: threading.Event) -> None:
        self.thread = 0  # the one that is in it
        self._work, self._joined = work, joined
        self._lock = threading.Lock()
        self._waiters = Waiters(self._lock)
        self._pending = 0

    def schedule(self) -> None:
        with self._lock:
            self._pending += 1
            if self._pending > 1:
                return
        reactor.soon(self._run)

    def wait(self, timeout: float) -> None:
        with self._lock:
            self._waiters.wait_for(lambda: not self._pending, timeout)

    def _run(self) -> None:
        if not self._joined.is_set():
            self._joined.wait()
        self.thread = threading.get_ident()
        while True:
            served = self._pending
            self._work()
            with self._lock:
                self._pending -= served
                if not self._pending:
                    self.thread = 0
                    return self._waiters.notify()


class MessagePump:
    """Hands messages to `on_message`, one at a time and in order."""

    def __init__(
        self,
        inbox: Inbox,
        activity: Activity,
        on_message: Callable[[Received], object],
        joined: threading.Event,
    ) -> None:
        self._inbox, self._activity, self._on_message = inbox, activity, on_message
        self._job = SerialJob(self._hand_over, joined)
        inbox.on_arrival = self._job.schedule

    def finish(self, timeout: float) -> None:
        """Lets it deal with what it has. A callback that closes its own member has dealt with its message."""
        if self._job.thread == threading.get_ident():
            self._inbox.settle(self._current)
        else:
            self._job.wait(timeout)

    def _hand_over(self) -> None:
        inbox = self._inbox
        self._activity.handling = True
        while message := inbox.poll():
            self._current = message
            try:
                self._on_message(message)
            except BaseException as error:  # `sys.exit` too, which would only end a thread of the pool
                log.exception("on_message failed on %s", message.ref)
                inbox.settle(message, f"The recipient's program raised {type(error).__name__}.")
            else:
                inbox.settle(message)
        self._activity.handling = False


class CallbackQueue:
    """Calls the other callbacks, one at a time and in order."""

    def __init__(self, joined: threading.Event) -> None:
        self._queue: deque[tuple[Callable[[Any], object], Sequence[Any]]] = deque()
        self._job = SerialJob(self._call, joined)
        self._posted = self._done = 0
        self._behind = False

    def post(self, callback: Callable[[T], object] | None, events: Sequence[T]) -> None:
        """For one thread at a time."""
        if not (callback and events):
            return
        was_behind, self._behind = self._behind, self._posted - self._done > MAX_WAITING_EVENTS
        if not self._behind:
            self._posted += len(events)
            self._queue.append((callback, events))
            self._job.schedule()
        elif not was_behind:
            log.warning("A callback is %d events behind. Further ones are dropped.", MAX_WAITING_EVENTS)

    def _call(self) -> None:
        while self._queue:
            callback, events = self._queue.popleft()
            for event in events:
                try:
                    callback(event)
                except BaseException:
                    log.exception("A callback failed")
            self._done += len(events)
