"""One thread that reads for all the members of a process, and one pool for their callbacks and writes.

A switch between threads costs as much as several messages, so whatever is ready is handed over together.
"""

import os
import selectors
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, Protocol

from meshgate.client.pool import Job, Pool
from meshgate.ws.link import Link

TICK_SECONDS = 1.0

Step = Callable[[], None]


class Output(Protocol):
    def flush(self) -> None: ...


class Reactor:
    _selector: selectors.BaseSelector | None

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def serve(self, link: Link, step: Step) -> NoReturn:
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

    def flush_soon(self, output: Output, *, last: bool = False) -> None:
        """In the background, so that a burst leaves as one write; or here, if this is the `last` of one."""
        if last and not self._pool.waiting:
            output.flush()
        elif output not in self._unflushed:
            with self._lock:
                first = not self._unflushed
                self._unflushed.add(output)
            if first:
                self.soon(self._flush)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._selector = None
        self._pool = Pool("meshgate-callback")
        self._reader = 0
        self._jobs: list[Job] = []  # of the reader's present round
        self._unflushed: set[Output] = set()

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
            outputs, self._unflushed = self._unflushed, set()
        for output in outputs:
            output.flush()


reactor = Reactor()
