"""Decides when a run suspends: once all that it has under way is waiting, and has waited long enough.

A step that is running is thus never cut short by a wait beside it.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

from meshgate.agents.runtime.run import Run
from meshgate.errors import Canceled
from meshgate.wire.worker import Suspend

POLL_SECONDS = 20.0
_SETTLE_SECONDS = 0.02  # for another thread or asyncio task to reach its next step or wait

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
                timer = threading.Timer(_SETTLE_SECONDS, self._suspend, [self._changes])
                timer.daemon = True
                timer.start()
            else:
                self._suspend(self._changes)

    def _suspend(self, changes: int) -> None:
        with self._lock:
            if changes == self._changes:
                wakes = [wake for wake in self._open.values() if wake]
                at = min((wake.at for wake in wakes if wake.at), default=0)
                children = dict(wake.child for wake in wakes if wake.child)
                questions = [wake.question for wake in wakes if wake.question]
                self.run.suspend(Suspend(*self.run.ids, 0, at, children, questions))

    def _interrupt(self) -> None:
        for operation in self._open.copy():
            operation.interrupt()


class Operation:
    """One step, wait or call that is under way. Use it in a `with`.

    `main` says that the function itself waits for it, and no other thread or asyncio task.
    """

    def __init__(self, waits: Waits, *, main: bool) -> None:
        self._waits, self._run, self._main = waits, waits.run, main
        self.on_interrupt: Callable[[], object] | None = None
        self.interrupted = False
        self._alarm = threading.Lock()  # released by an interruption
        self._alarm.acquire()

    def __enter__(self) -> Self:
        self._waits.parallel |= not self._main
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

        After `hold` seconds the run may suspend, until what `wake` gives. A wait beside the main one is held
        for the usual time in any case, since what the function does meanwhile cannot be seen from here.
        """
        run, parked = self._run, False
        park_at = time.monotonic() + (hold if self._main else max(hold, run.host.hold_seconds))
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
