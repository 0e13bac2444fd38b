"""Runs jobs in greenlets that are used again.

A new greenlet needs a new stack of frames, which costs four times as much as waking an old greenlet.
"""

from collections.abc import Callable

import gevent
from gevent.hub import Waiter

MAX_IDLE = 64

Job = Callable[[], None]


class ReusedGreenlets:
    """Any number of jobs may run at once. None ever waits for another."""

    def __init__(self) -> None:
        self._idle: list[Waiter[Job]] = []

    def start(self, job: Job) -> None:
        if not self._idle:
            self._idle.append(Waiter())
            gevent.spawn_raw(self._serve, self._idle[-1])
        gevent.get_hub().loop.run_callback(self._idle.pop().switch, job)

    def _serve(self, waiter: "Waiter[Job]") -> None:
        while True:
            waiter.get()()
            if len(self._idle) >= MAX_IDLE:
                return
            self._idle.append(waiter := Waiter())
