"""Reads the worker's socket, and runs a lone turn on the very thread that read it.

Waking another thread for the turn makes a whole call a sixth slower, since threads then trade cores.
So the reader runs it, and is relieved by another if it is still away after a tick.
"""

import threading
from collections.abc import Callable
from contextvars import Context
from typing import NoReturn

from meshgate.client.pool import Job, Pool

TICK_SECONDS = 0.002


class Reader:
    """Keeps exactly one thread of the pool reading one socket."""

    def __init__(self, pool: Pool, read: Callable[[], Job | None], flush: Job) -> None:
        """`read` may give a job to run in its place. `flush` is called after it."""
        self._pool, self._read, self._flush = pool, read, flush
        self._lock = threading.Lock()
        self._error: Exception | None = None  # what `read` raised
        self._away: Job | None = None  # the job that the reader is in
        self._jobs = 0
        self._ticking = False  # ticks stop while no job comes
        self._alarm = threading.Lock()  # released to wake `run`; an `Event` costs several times as much
        self._alarm.acquire()

    def run(self) -> NoReturn:
        """Has `read` called again and again, by one thread at a time, until it raises. So does this."""
        self._pool.run([self._keep_reading])
        jobs = 0
        while not self._error:
            self._alarm.acquire(timeout=TICK_SECONDS if self._ticking or self._pool.waiting else -1)
            with self._lock:
                ticking = self._ticking = jobs != self._jobs
                jobs = self._jobs
            if not ticking:
                self.relieve()
        raise self._error

    def relieve(self) -> None:
        """Has another thread read on, if the reader is in a job."""
        with self._lock:
            away, self._away = self._away, None
        self._pool.run([self._keep_reading] if away else [])  # also retries a thread that could not start

    def _keep_reading(self) -> None:
        try:
            while not (job := self._read()) or self._step_away(job):
                pass
        except Exception as error:
            with self._lock:
                self._error = error
                self._wake()

    def _step_away(self, job: Job) -> bool:
        """Runs the job, and says whether this thread is still the reader."""
        with self._lock:
            self._away, self._jobs = job, self._jobs + 1
            if not self._ticking:
                self._ticking = True
                self._wake()
        Context().run(job)
        self._flush()
        with self._lock:
            if self._away is not job:
                return False
            self._away = None
            return True

    def _wake(self) -> None:
        if self._alarm.locked():
            self._alarm.release()
