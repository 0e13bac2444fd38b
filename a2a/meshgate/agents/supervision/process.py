"""A worker as a whole process: its log, its signals, and its exit."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping

from meshgate.agents.definition import Agent
from meshgate.agents.runtime.worker import Worker
from meshgate.agents.supervision.signals import Signals
from meshgate.client.http.hub_api import HubApi

_EXIT_SECONDS = 2.0

log = logging.getLogger("meshgate.worker")


def prepare() -> None:
    """Call it before the agents are imported. The root logger is left to them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s worker: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False


def work(agents: Mapping[str, Agent], hub: HubApi, drain: float, on_ready: Callable[[], object]) -> None:
    """Serves until SIGTERM or SIGINT, then drains. SIGQUIT or a second SIGINT ends it at once."""
    signals = Signals()
    endings: list[Exception | None] = []

    def end(failure: Exception | None) -> None:
        endings.append(failure)
        signals.wake()

    worker = Worker(agents, hub, on_ready=on_ready, on_failure=end)
    worker.start()
    while not (endings or signals.stop):
        signals.wait()
    if not (endings or signals.at_once):
        threading.Thread(target=_drain, args=(worker, drain, end), name="meshgate-drain", daemon=True).start()
    while not (endings or signals.at_once):
        signals.wait()
    if worker.turns:
        log.warning("Stopping with %d turn(s) unfinished.", worker.turns)
    worker.close()
    failure = endings[0] if endings else None
    _exit_soon(1 if failure else 0)
    if failure:
        raise failure


def _drain(worker: Worker, seconds: float, end: Callable[[None], None]) -> None:
    if worker.turns:
        log.info(
            "Finishing %d turn(s), for up to %g s. A second Ctrl-C stops at once.", worker.turns, seconds
        )
    worker.drain(seconds)
    end(None)


def _exit_soon(status: int) -> None:
    """Python waits at exit for the agents' own threads, which may never end."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
