"""A condition variable that wakes only the threads whose wait is over.

`threading.Condition` wakes every waiter to let it look, and waking a thread costs more than all else that a
message does. Under gevent it also yields to other greenlets while its lock is held.
"""

import threading
from collections.abc import Callable


class Waiters:
    """The threads that wait for something that `lock` guards. Call each method with `lock` held."""

    def __init__(self, lock: "threading.Lock") -> None:
        self._lock = lock
        self._waiters: dict[threading.Lock, Callable[[], object]] = {}

    def wait_for(self, done: Callable[[], object], timeout: float | None = None) -> bool:
        """Says whether it was woken in time. `done` was true then, unless `wake_newest` woke it."""
        if done():
            return True
        gate = threading.Lock()
        gate.acquire()
        self._waiters[gate] = done
        self._lock.release()
        try:
            gate.acquire(True, -1 if timeout is None else max(0, min(timeout, threading.TIMEOUT_MAX)))
        finally:
            self._lock.acquire()
            woken = self._waiters.pop(gate, None) is None
        return woken or bool(done())

    def notify(self) -> None:
        """Wakes those whose `done` is now true."""
        for gate in [gate for gate, done in self._waiters.items() if done()]:
            del self._waiters[gate]
            gate.release()

    def wake_newest(self) -> bool:
        """Wakes the thread that began to wait last, and says whether there was one."""
        if any_waiting := bool(self._waiters):
            self._waiters.popitem()[0].release()
        return any_waiting
