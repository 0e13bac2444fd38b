"""Decides when a run suspends: once all that it has under way is waiting, and has waited long enough.

A step that is running is thus never cut short by a wait beside it.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

from meshgate.agents.runtime.run import Run
from meshgate.errors import Canceled
from meshgate.wire.worker import Suspend

POLL_SECONDS = 20.0
_SETTLE_SECONDS = 0.02  # for another thread or asyncio task to reach its next step or wait
_LOOK_SECONDS = 0.25

T = TypeVar("T")


class Wake(NamedTuple):
    """What ends a wait, for the hub to watch while the run is suspended."""

    at: int = 0  # by the hub's clock
    child: tuple[str, int] | None = None
    question: str = ""


class Waits:
    """The operations that a run has under way."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.parallel = False  # more than the function's own thread has used the turn
        self._lock = threading.RLock()
        self._open: dict[Operation, Wake | None] = {}  # None while it is busy
        self._changes = 0
        run.when_stopped(self._interrupt, or_suspended=True)

    def mark(self, operation: "Operation", wake: Wake | None) -> None:
        """Notes that it is busy; or, with `wake`, that it would have the run suspend."""
        with self._lock:
            self.run.check()
            self._open[operation] = wake
            self._changed()

    def remove(self, operation: "Operation") -> None:
        with self._lock:
            self._open.pop(operation, None)
            self._changed()

    def _changed(self) -> None:
        self._changes += 1
        if self._open and all(self._open.values()) and not self.run.ended:
            if self.parallel:
                self._look_later(_SETTLE_SECONDS)
            else:
                self._suspend()

    def _look_later(self, seconds: float) -> None:
        timer = threading.Timer(seconds, self._look, [self._changes])
        timer.daemon = True
        timer.start()

    def _look(self, changes: int) -> None:
        """What the function does beside its waits cannot be seen from here, so it gets the usual time."""
        with self._lock:
            if changes != self._changes or self.run.stopped or self.run.ended:
                return
            beside = [one.began for one in self._open if not one.main]
            left = max(beside) + self.run.host.hold_seconds - time.monotonic() if beside else 0
            if left <= 0 or _only_awaits(self.run.main_task, {one.task for one in self._open if one.task}):
                self._suspend()
            else:
                self._look_later(min(left, _LOOK_SECONDS))

    def _suspend(self) -> None:
        wakes = [wake for wake in self._open.values() if wake]
        at = min((wake.at for wake in wakes if wake.at), default=0)
        children = dict(wake.child for wake in wakes if wake.child)
        questions = [wake.question for wake in wakes if wake.question]
        self.run.suspend(Suspend(*self.run.ids, 0, at, children, questions))

    def _interrupt(self) -> None:
        for operation in self._open.copy():
            operation.interrupt()


def _only_awaits(future: Any, tasks: set[Any]) -> bool:
    """Whether an asyncio task awaits nothing but `tasks`, directly or through `gather`.

    asyncio has no public way to ask. If these attributes go, the answer is no, and the run suspends later.
    """
    if future is None or future in tasks:
        return future is not None
    awaited = getattr(future, "_children", None) or [getattr(future, "_fut_waiter", None)]
    pending = [one for one in awaited if one is None or not one.done()]
    return bool(pending) and all(_only_awaits(one, tasks) for one in pending)


class Operation:
    """One step, wait or call that is under way. Use it in a `with`.

    `task` is the asyncio task that waits for it. `main` says that it is the function's own task or thread.
    """

    def __init__(self, waits: Waits, task: object, *, main: bool) -> None:
        self._waits, self._run = waits, waits.run
        self.task, self.main, self.began = task, main, time.monotonic()
        self.on_interrupt: Callable[[], object] | None = None
        self.interrupted = False
        self._alarm = threading.Lock()  # released by an interruption
        self._alarm.acquire()

    def __enter__(self) -> Self:
        self._waits.parallel |= not self.main
        self._waits.mark(self, None)
        return self

    def __exit__(self, *_: object) -> None:
        self._waits.remove(self)

    def interrupt(self) -> None:
        """Nobody waits for it any more. Its thread gives up as soon as it can."""
        self.interrupted = True
        try:
            self._alarm.release()
        except RuntimeError:
            return
        if self.on_interrupt:
            self.on_interrupt()

    def check(self) -> None:
        self._run.check()
        if self.interrupted:
            raise Canceled("The wait was cancelled.")

    def pause(self, seconds: float) -> None:
        self.check()
        if seconds > 0:
            self._alarm.acquire(timeout=seconds)
            self.check()

    def wait(
        self,
        look: Callable[[float], T | None],
        wake: Callable[[], Wake],
        *,
        hold: float,
        until: int = 0,
    ) -> T | None:
        """Calls `look`, which may take so many seconds, until it finds something or the time `until` comes.

        After `hold` seconds the run may suspend, until what `wake` gives.
        """
        run, parked = self._run, False
        park_at = time.monotonic() + hold
        while True:
            left = (until - run.now()) / 1e6 if until else math.inf
            held = math.inf if parked else park_at - time.monotonic()
            found = look(max(0.0, min(POLL_SECONDS, left, held)))
            self.check()
            if found is not None or (until and run.now() >= until):
                if parked:
                    self._mark(None)
                return found
            if not parked and time.monotonic() >= park_at:
                parked = True
                self._mark(wake())
                self.check()

    def step_aside(self) -> None:
        """Suspends the run for no time, if that cuts nothing short, so that another worker takes it."""
        if not self._waits.parallel:
            self._mark(Wake(self._run.now()))
            self.check()

    def _mark(self, wake: Wake | None) -> None:
        self._waits.mark(self, wake)
        if self.interrupted:  # it may have left the list just before
            self._waits.remove(self)
