"""Reads the worker's socket, and runs a lone turn on the very thread that read it.

Waking another thread for the turn makes a whole call a sixth slower, since threads then trade cores.
So the reader runs it, and is relieved by another if it is still away after a tick.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import Context
from typing import NoReturn

from meshgate.client.pool import Job, Pool

TICK_SECONDS = 0.002


class Reader:
    def __init__(self, pool: Pool, read: Callable[[], Job | None], flush: Job) -> None:
        """`read` may give a job to run in its place. `flush` is called after it."""
        self._pool, self._read, self._flush = pool, read, flush
        self._ended: Future[NoReturn] = Future()
        self._lock = threading.Lock()
        self._away: Job | None = None  # the job that the reader is in
        self._jobs = 0
        self._stirred = threading.Event()  # ticks stop while no job comes

    def run(self) -> NoReturn:
        """Has `read` called again and again, by one thread at a time, until it raises. So does this."""
        self._pool.run([self._keep_reading])
        while not self._ended.done():
            if not self._pool.waiting:
                self._stirred.wait()
            jobs = self._jobs
            wait([self._ended], TICK_SECONDS)
            if self._is_quiet(jobs):
                self.relieve()
        self._ended.result()

    def relieve(self) -> None:
        """Has another thread read on, if the reader is in a job."""
        with self._lock:
            away, self._away = self._away, None
        self._pool.run([self._keep_reading] if away else [])

    def _is_quiet(self, jobs: int) -> bool:
        with self._lock:
            if quiet := jobs == self._jobs and not self._ended.done():
                self._stirred.clear()
            return quiet

    def _keep_reading(self) -> None:
        while (job := self._next_job()) and self._step_away(job):
            pass

    def _next_job(self) -> Job | None:
        try:
            while not (job := self._read()):
                pass
        except Exception as error:
            with self._lock:
                self._ended.set_exception(error)
                self._stirred.set()
            return None
        return job

    def _step_away(self, job: Job) -> bool:
        """Says whether this thread is still the reader."""
        with self._lock:
            self._away, self._jobs = job, self._jobs + 1
            if not self._stirred.is_set():
                self._stirred.set()
        Context().run(job)
        self._flush()
        with self._lock:
            if self._away is not job:
                return False
            self._away = None
            return True
