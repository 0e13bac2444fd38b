"""One thread that reads for all the members of a process, and one pool for their callbacks and writes.

A switch between threads costs as much as several messages, so whatever is ready is handed over together.
"""

import os
import selectors
import threading
import time
from concurrent.futures import Future
from typing import NoReturn

from meshgate.client.pool import Job, Pool
from meshgate.ws.link import Link

TICK_SECONDS = 1.0


class Reactor:
    """The reader thread and the callback pool, which all members of a process share."""

    _selector: selectors.BaseSelector | None

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def serve(self, link: Link, step: Job) -> NoReturn:
        """Has `step` called whenever `link` can be read, and at each tick, until it raises. So does this."""
        ended: Future[NoReturn] = Future()
        with self._lock:
            if not self._selector:
                self._selector = selectors.DefaultSelector()
                threading.Thread(target=self._keep_reading, name="meshgate-sockets", daemon=True).start()
            self._selector.register(link, selectors.EVENT_READ, (step, ended))
        ended.result()

    def soon(self, job: Job) -> None:
        """Runs it in the pool."""
        if threading.get_ident() == self._reader:
            self._jobs.append(job)
        else:
            self._pool.run([job])

    def flush_soon(self, flush: Job, *, last: bool = False) -> None:
        """Calls `flush` in the pool, so that a burst is one write; or here, for the `last` of a burst."""
        if last and not self._pool.waiting:
            flush()
        elif flush not in self._unflushed:
            with self._lock:
                first = not self._unflushed
                self._unflushed.add(flush)
            if first:
                self.soon(self._flush)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._selector = None
        self._pool = Pool("meshgate-callback")
        self._reader = 0
        self._jobs: list[Job] = []  # of the reader's present round
        self._unflushed: set[Job] = set()

    def _keep_reading(self) -> None:
        assert self._selector
        self._reader, next_tick = threading.get_ident(), 0.0
        while True:
            keys = [key for key, _ in self._selector.select(next_tick - time.monotonic())]
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK_SECONDS
                with self._lock:
                    keys = list(self._selector.get_map().values())
            for key in keys:
                step, ended = key.data
                try:
                    step()
                except Exception as error:
                    with self._lock:
                        self._selector.unregister(key.fileobj)
                    ended.set_exception(error)
            self._pool.run(self._jobs)
            self._jobs.clear()

    def _flush(self) -> None:
        with self._lock:
            flushes, self._unflushed = self._unflushed, set()
        for flush in flushes:
            flush()


reactor = Reactor()
