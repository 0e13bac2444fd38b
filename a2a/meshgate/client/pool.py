"""A thread pool for users' code. It has no upper size, and its threads are never waited for at exit."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import Context

from meshgate.ws.waiting import Waiters

IDLE_SECONDS = 30.0

Job = Callable[[], object]


class Pool:
    """Runs jobs in threads.

    No job waits for another, yet a burst of quick ones runs on one thread, with no switch between them.
    While jobs are waiting, one further thread has been woken. If the running job blocks or takes long,
    that thread gets the interpreter, takes the next job, and wakes another.

    If the process may start no further thread, jobs wait for a running one, or for the next `run`.

    `flush` is called soon after each job, once for a whole burst.
    """

    def __init__(self, name: str, flush: Job = lambda: None) -> None:
        self._name, self._flush = name, flush
        self._lock = threading.Lock()
        self.waiting: deque[Job] = deque()
        self._idle = Waiters(self._lock)
        self._woken = False
        self._closed = False

    def run(self, jobs: Iterable[Job]) -> None:
        with self._lock:
            self.waiting.extend(jobs)
            self._wake()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._idle.notify()

    def _wake(self) -> None:
        if self.waiting and not self._woken:
            if not self._idle.wake_newest():
                try:
                    threading.Thread(target=self._work, name=self._name, daemon=True).start()
                except RuntimeError:
                    return
            self._woken = True

    def _work(self) -> None:
        while True:
            job = self._take(just_woken=True)
            self._flush()
            while job:
                Context().run(job)
                job = self._take(just_woken=False)
            self._flush()
            with self._lock:
                if self._closed or not self._idle.wait_for(lambda: self._closed, IDLE_SECONDS):
                    return

    def _take(self, *, just_woken: bool) -> Job | None:
        with self._lock:
            if just_woken:
                self._woken = False
            job = self.waiting.popleft() if self.waiting else None
            self._wake()
        return job
