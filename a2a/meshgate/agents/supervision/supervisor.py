"""Keeps a healthy worker running: it replaces one that dies, is wedged, or is full of abandoned turns."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from meshgate.agents.supervision import messages
from meshgate.agents.supervision.child import WorkerProcess
from meshgate.agents.supervision.messages import Orders
from meshgate.agents.supervision.signals import SHOW_STACKS, Signals
from meshgate.agents.supervision.watch import Watch

APART_IDLE_SECONDS = 5.0
_MAX_DRAINING = 3  # with so many, a crowded worker is not replaced until one of them has gone
_TICK_SECONDS = 0.1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_STEADY_SECONDS = 5.0  # a worker that lived so long is replaced at once
_QUIT_SECONDS = 0.7
_EXIT_SECONDS = 5.0  # beyond its time to drain


class Supervisor:
    """`run` it in a process's main thread. It stops at a signal, or when `orphaned` says so.

    `on_loaded` and `on_ready` get the agents' names when they have loaded, and when the hub has taken them.
    """

    def __init__(
        self,
        orders: Orders,
        wedged_seconds: float,
        *,
        on_loaded: Callable[[list[str]], object] = lambda names: None,
        on_ready: Callable[[list[str]], object] = lambda names: None,
        orphaned: Callable[[], bool] = lambda: False,
    ) -> None:
        self._orders = orders
        self._wedged_seconds = wedged_seconds or float("inf")
        self._on_loaded, self._on_ready, self._orphaned = on_loaded, on_ready, orphaned
        self._names: list[str] = []
        self._watch = Watch()
        self._children: list[WorkerProcess] = []
        self._exited: list[WorkerProcess] = []  # whose own children may still run
        self._current: WorkerProcess | None = None
        self._next: WorkerProcess | None = None  # takes over once the hub has taken its agents
        self._start_at = self._pause = 0.0
        self._spare_at = 0.0  # after a replacement or an apart worker failed to start, the next waits
        self._isolated_at = 0.0
        self._looked_at = time.monotonic()
        self._announced = self._stopping = self._quitting = self._failed = False
        self._signals = Signals()
        signal.signal(signal.SIGCHLD, lambda *_: None)  # so that it ends a wait

    def run(self) -> int:
        """Gives the exit status: 1 if the agents never loaded, or the hub refused them."""
        while True:
            self._heed_signals()
            self._check_workers()
            if not self._stopping:
                self._renew()
                self._keep_apart()
            elif not (self._children or self._exited):
                return int(self._failed)
            starting = [child.line.fileno() for child in self._children if not child.names]
            self._signals.wait(_TICK_SECONDS, () if self._stopping else starting)

    def _heed_signals(self) -> None:
        """Passes a stop on to the workers."""
        if self._signals.stop or self._orphaned():
            self._stop()
        if not self._quitting and self._signals.at_once:
            self._quitting = True
            for child in self._children:
                child.end(signal.SIGQUIT, _QUIT_SECONDS)

    def _stop(self, *, failed: bool = False) -> None:
        self._stopping = True
        self._failed |= failed
        for child in self._children:
            self._retire(child)

    def _check_workers(self) -> None:
        """Reads each worker's reports, and deals with those that have exited or are wedged."""
        # Time in which this process did not run either, as on a frozen machine, counts against no worker.
        before, self._looked_at = self._looked_at, time.monotonic()
        elapsed = min(self._looked_at - before, messages.BEAT_SECONDS)
        for child in list(self._children):
            child.look(self._watch, elapsed)
            if child is self._current:
                self._announce(child)
            if child.status is not None:
                self._children.remove(child)
                self._exited.append(child)
                if not self._stopping:
                    self._handle_exit(child, child.status)
            elif child.silent_seconds > self._wedged_seconds:
                child.silent_seconds = -float("inf")
                say(
                    f"The worker with pid {child.pid} has run no Python code for {self._wedged_seconds:g} s, "
                    "so it is killed. Move C calls that hold the GIL so long to a process pool, "
                    "or raise wedged_worker_ms. Its threads were here:"
                )
                child.end(SHOW_STACKS, _QUIT_SECONDS)
        self._exited = [child for child in self._exited if not child.clear_away()]

    def _announce(self, current: WorkerProcess) -> None:
        if current.names and current.names != self._names:
            self._names = current.names
            self._on_loaded(current.names)
        if current.ready and not self._announced:
            self._announced = True
            self._on_ready(current.names)

    def _handle_exit(self, child: WorkerProcess, status: int) -> None:
        """Says why a worker has exited, and decides when another starts."""
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if not self._names:
            self._stop(failed=True)
            if status != 1:
                say(f"The worker {how} while it loaded the agents.")
        elif child is self._next:
            self._next, self._spare_at = None, time.monotonic() + _LONGEST_PAUSE
            say("The new worker did not start, so the agents stay as they were.")
        elif child is self._current and status == messages.REFUSED and not self._orders.beside_hub:
            self._stop(failed=True)
        elif child is self._current and not child.draining:
            steady = child.ready and time.time_ns() - child.began_ns > _STEADY_SECONDS * 1e9
            self._pause = 0 if steady else min(max(self._pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._current, self._start_at = None, time.monotonic() + self._pause
            say(f"The worker {how}. Another starts in {self._pause:g} s.")
        elif child.apart and not child.draining:
            say(f"A worker for the suspects of a crash {how}.")
            if not child.ready:
                self._spare_at = time.monotonic() + _LONGEST_PAUSE

    def _renew(self) -> None:
        """Starts a main worker if there is none, or a replacement after an edit or for a crowded one."""
        if self._current and self._current.draining:  # someone has signalled the worker itself
            if not self._orders.beside_hub:
                return self._stop()
            self._retire(self._current)
            self._current = None
        if self._orders.reload and self._names and (changed := self._watch.changed()):
            say(f"{changed[0]} changed. Loading the agents again.")
            self._retire(self._next)
            self._next = self._start()
        if self._current and self._current.crowded and not self._next and self._may_recycle():
            say(
                f"The worker has {self._current.abandoned} turns that were stopped and have not returned, "
                "so a new one takes over. Have the agents give their calls a timeout, or heed turn.cancelled."
            )
            self._next = self._start()
        if self._next and self._next.ready:
            for child in self._children:
                if child is not self._next:
                    self._retire(child)
            self._current, self._next = self._next, None
            say(f"Reloaded: {', '.join(self._current.names)}.")
        if not (self._current or self._next) and time.monotonic() >= self._start_at:
            self._current = self._start()
        return None

    def _may_recycle(self) -> bool:
        draining = sum(child.retired and not child.apart for child in self._children)
        return draining < _MAX_DRAINING and time.monotonic() >= self._spare_at

    def _keep_apart(self) -> None:
        """Runs workers that take one crash suspect at a time, so that a second crash shows the culprit."""
        now, wanted = time.monotonic(), max((child.isolate for child in self._children), default=0)
        if wanted:
            self._isolated_at = now
        for child in self._children:
            needless = min(child.idle_seconds, now - self._isolated_at) > APART_IDLE_SECONDS
            # An abandoned turn could crash it, and the next suspect would be blamed.
            if child.apart and (needless or child.abandoned):
                self._retire(child)
        if now >= self._spare_at:
            running = sum(child.apart and not child.retired for child in self._children)
            for _ in range(wanted - running):
                self._start(apart=True)

    def _start(self, *, apart: bool = False) -> WorkerProcess:
        self._children.append(WorkerProcess(replace(self._orders, apart=apart)))
        return self._children[-1]

    def _retire(self, child: WorkerProcess | None) -> None:
        if child and not child.retired:
            child.end(signal.SIGTERM, self._orders.drain_seconds + _EXIT_SECONDS)


def say(text: str) -> None:
    with suppress(OSError):  # the terminal may have closed
        print(f"meshgate: {text}", file=sys.stderr, flush=True)
