"""Waiting for commits: a task's events as they are stored, on whichever hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from gevent.event import Event as Signal

from meshgate.errors import Unavailable
from meshgate.gateway.tasks import event_log
from meshgate.gateway.tasks.lifecycle import running
from meshgate.storage import notices
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Event
from meshgate.storage.store import Store

MAX_BUFFER_BYTES = 1 << 20
_PAGE_EVENTS = 2000


class Follower:
    """Gives each event once, in order. What it missed, or had no room for, it reads from storage."""

    __slots__ = ("_buffer", "_bytes", "_followers", "_signal", "after", "eager", "latest", "task_id")

    def __init__(self, followers: "Followers", task_id: str, eager: bool) -> None:
        self.task_id = task_id
        self.eager = eager  # wake for every event, not only when the task settles
        self.after = 0  # the last event that it gave
        self.latest = 0  # the last event known to be stored
        self._followers = followers
        self._buffer: list[Event] = []
        self._bytes = 0
        self._signal = Signal()

    def __enter__(self) -> Self:
        self._followers.by_task.setdefault(self.task_id, []).append(self)
        return self

    def __exit__(self, *_: object) -> None:
        others = self._followers.by_task[self.task_id]
        others.remove(self)
        if not others:
            del self._followers.by_task[self.task_id]

    def hear(self, event: Event) -> None:
        self.latest = max(self.latest, event.seq)
        if self._bytes < MAX_BUFFER_BYTES:
            self._buffer.append(event)
            self._bytes += event.size + 100
        if self.eager or event.kind == "settled":
            self._signal.set()

    def know(self, seq: int) -> None:
        """Learns from the task's row that the events up to `seq` are stored."""
        self.latest = max(self.latest, seq)
        if self.latest > self.after:
            self._signal.set()

    def wake(self) -> None:
        self._signal.set()

    def take(self, timeout: float | None = None) -> list[Event]:
        """The next events. Empty after a timeout or a spurious wake-up."""
        if not self._followers.stopping:
            self._signal.wait(timeout)
        self._signal.clear()
        events = [event for event in self._buffer if event.seq > self.after]
        self._buffer, self._bytes = [], 0
        if self.latest > self.after:
            if not events or events[-1].seq != self.after + len(events):
                events = self._followers.store.scan(self._page)
        elif self._followers.stopping:
            raise Unavailable(f"The hub is stopping. The task {self.task_id} is kept: ask for it again.")
        if events:
            self.after = events[-1].seq
        if self.latest > self.after:
            self._signal.set()
        return events

    def _page(self, db: Connection) -> list[Event]:
        if events := event_log.following(self.task_id, self.after, _PAGE_EVENTS, db):
            return events
        raise Unavailable(f"The task {self.task_id} was pruned while it was being read.")


class Followers:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.stopping = False
        self.by_task: dict[str, list[Follower]] = {}
        self._watched: dict[str, list[Signal]] = {}
        store.listen(notices.Appended, self._appended)

    def follow(self, task_id: str, *, eager: bool = True) -> Follower:
        return Follower(self, task_id, eager)

    @contextmanager
    def watching(self, *task_ids: str) -> Iterator[Signal]:
        """A signal that is set when one of the tasks settles, and when the hub stops."""
        signal = Signal()
        for task_id in task_ids:
            self._watched.setdefault(task_id, []).append(signal)
        try:
            yield signal
        finally:
            for task_id in task_ids:
                self._watched[task_id].remove(signal)
                if not self._watched[task_id]:
                    del self._watched[task_id]

    def wait_for_end(self, task_id: str, run: int) -> None:
        """Raises `Canceled` once that run is over."""
        with self.watching(task_id) as signal:
            while running(self.store.live, task_id, run):
                signal.wait()
                signal.clear()

    def stop(self) -> None:
        self.stopping = True
        for followers in self.by_task.values():
            for follower in followers:
                follower.wake()
        for task_id in self._watched:
            self._wake(task_id)

    def _appended(self, notice: notices.Appended) -> None:
        event = notice.event
        for follower in self.by_task.get(event.task, ()):
            follower.hear(event)
        if event.kind == "settled":
            self._wake(event.task)

    def _wake(self, task_id: str) -> None:
        for signal in self._watched.get(task_id, ()):
            signal.set()
