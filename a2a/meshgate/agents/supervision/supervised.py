"""A worker as a whole process: `python -m meshgate.agents.supervision.supervised ORDERS FD`.

The supervisor starts it, and reads its reports from the socket FD.
"""

import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec

from meshgate import tracing
from meshgate.agents import loader
from meshgate.agents.definition import LoadedAgent
from meshgate.agents.runtime.worker import Worker
from meshgate.agents.supervision import messages
from meshgate.agents.supervision.messages import Orders
from meshgate.agents.supervision.signals import SHOW_STACKS, Signals
from meshgate.client.http.hub_api import HubApi
from meshgate.errors import MeshgateError
from meshgate.wire.text import printable

_EXIT_SECONDS = 2.0

log = logging.getLogger("meshgate.worker")


class SupervisorLine:
    """The socket to the supervisor. Any thread may report on it."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._lock = threading.Lock()

    def report(self, report: messages.Report) -> None:
        try:
            with self._lock:
                self._socket.sendall(msgspec.json.encode(report) + b"\n")
        except ConnectionError:  # the supervisor has died, and nobody else would ever stop this process
            os.killpg(0, signal.SIGKILL)


def main(orders: Orders, line: SupervisorLine) -> int:
    _prepare()
    hub = _hub(orders)
    sys.dont_write_bytecode |= orders.reload  # cached bytecode misses an edit made within the second
    try:
        agents = loader.load(orders.sources, [Path(orders.home)] if orders.beside_hub else [])
    except MeshgateError as error:
        line.report(messages.Imported(loader.local_files() + getattr(error, "files", [])))
        raise
    line.report(messages.Imported(loader.local_files()))
    line.report(messages.Loaded(list(agents)))
    failure = _work(agents, hub, orders, line)
    status = messages.REFUSED if failure else 0
    _exit_soon(status)
    if isinstance(failure, MeshgateError):
        _complain(failure)
    elif failure:
        raise failure
    return status


def _prepare() -> None:
    """Runs before the agents are imported. The root logger is left to them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable()  # a segfault then says which line of Python led to it
    faulthandler.register(SHOW_STACKS, chain=True)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s worker: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False


def _hub(orders: Orders) -> HubApi:
    """Beside a hub, MESHGATE_HUB and MESHGATE_TOKEN are left for the agents, and not heeded here."""
    names = ("MESHGATE_HUB", "MESHGATE_TOKEN") if orders.beside_hub else ()
    theirs = {name: os.environ.pop(name) for name in names if name in os.environ}
    hub = HubApi(orders.hub_url, home=orders.home)
    os.environ.update(theirs)
    return hub


def _work(
    agents: Mapping[str, LoadedAgent], hub: HubApi, orders: Orders, line: SupervisorLine
) -> Exception | None:
    """Serves until SIGTERM or SIGINT, then drains. SIGQUIT or a second SIGINT ends it at once."""
    tracing.start("worker")
    signals = Signals()
    endings: list[Exception | None] = []

    def end(failure: Exception | None) -> None:
        endings.append(failure)
        signals.wake()

    worker = Worker(
        agents,
        hub,
        apart=orders.apart,
        on_ready=lambda: line.report(messages.Ready()),
        on_isolate=lambda count: line.report(messages.Isolate(count)),
        on_failure=end,
    )
    os.register_at_fork(after_in_child=lambda: _let_go(worker.descriptors))
    worker.start()
    _in_background("beat", _beat, worker, line, orders.reload)
    while not (endings or signals.stop):
        signals.wait()
    if not (endings or signals.at_once):
        line.report(messages.Draining())
        _in_background("drain", _drain, worker, orders.drain_seconds, end)
    while not (endings or signals.at_once):
        signals.wait()
    if worker.turns:
        log.warning("Stopping with %d turn(s) unfinished.", worker.turns)
    worker.close()
    tracing.stop()
    return endings[0] if endings else None


def _in_background(name: str, function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, name=f"meshgate-{name}", daemon=True).start()


def _beat(worker: Worker, line: SupervisorLine, watch_imports: bool) -> None:
    modules = 0
    while True:
        line.report(messages.Beat(worker.turns, worker.abandoned))
        if watch_imports and modules != (modules := len(sys.modules)):  # agents import as they run, too
            line.report(messages.Imported(loader.local_files()))
        time.sleep(messages.BEAT_SECONDS)


def _drain(worker: Worker, seconds: float, end: Callable[[None], None]) -> None:
    if worker.turns:
        log.info(
            "Finishing %d turn(s), for up to %g s. A second Ctrl-C stops at once.", worker.turns, seconds
        )
    worker.drain(seconds)
    end(None)


def _let_go(descriptors: Iterable[int]) -> None:
    """Runs in a fork, which would hide the worker's death from the hub if it kept these open.

    They are pointed at the null device and not closed, since the fork's copies of our objects still use them.
    """
    with open(os.devnull) as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _exit_soon(status: int) -> None:
    """Python waits at exit for the agents' own threads, which may never end."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()


def _complain(error: MeshgateError) -> None:
    print(f"meshgate: {printable(str(error))}", file=sys.stderr)


if __name__ == "__main__":
    supervisor = SupervisorLine(int(sys.argv.pop()))
    try:
        sys.exit(main(msgspec.json.decode(sys.argv.pop(), type=Orders), supervisor))
    except MeshgateError as error:
        _complain(error)
        sys.exit(1)
