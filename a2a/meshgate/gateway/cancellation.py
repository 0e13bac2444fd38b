"""Runs a call, and abandons it if its task is cancelled."""

from collections.abc import Callable
from typing import TypeVar, cast

import gevent
from gevent.event import AsyncResult

T = TypeVar("T")


def run_cancellable(work: Callable[[], T], watch: Callable[[], object]) -> T:
    """Gives what `work` gives. If `watch` raises first, the work is killed and that is raised."""
    outcome: AsyncResult[T] = AsyncResult()

    def attempt(step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:
            outcome.set_exception(error)

    runners = gevent.spawn(attempt, lambda: outcome.set(work())), gevent.spawn(attempt, watch)
    try:
        return cast(T, outcome.get())
    finally:
        for runner in runners:
            runner.kill(block=False)
