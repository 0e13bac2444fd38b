"""Starts the hub in a gunicorn worker process, however gunicorn was started."""

import gc
import inspect
import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from gunicorn.arbiter import Arbiter
from gunicorn.workers.base import Worker

from meshgate import locks, settings
from meshgate.errors import MeshgateError, SetupError
from meshgate.home import Home
from meshgate.server import checks, supervision
from meshgate.wire.text import printable

if TYPE_CHECKING:
    from meshgate.control.core import Core
    from meshgate.server.grpc_process import GrpcProcess
    from meshgate.web.app import InboundMiddleware

GUNICORN_DEFAULTS = {
    "keepalive": 75,  # seconds; longer than load balancers keep an idle connection
    "limit_request_field_size": 16_384,  # a JWT that lists 200 groups has 11 KB
}
WORKER_WAIT_SECONDS = 10.0
MAX_FILES = 100_000


def boot() -> Any:
    worker = _gunicorn_worker()
    if worker is None:
        sys.exit(f"meshgate: The hub runs only in a gunicorn worker, and not with --preload. {checks.HOW}")
    try:
        return _start(worker)
    except MeshgateError as error:
        _give_up(worker, error)


def _gunicorn_worker() -> Any:
    """The one that is importing us. Started with no hooks, gunicorn has no other way to tell us."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Worker):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def _start(worker: Any) -> Any:
    home = Home()
    chosen = settings.load(home)
    checks.gunicorn_setup(worker.cfg, chosen)
    home.prepare()
    checks.take_home(home, chosen, worker.ppid)
    _set_up_process(worker, chosen)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):  # opening the store is safe to cut short
        signal.signal(number, lambda *_: os._exit(0))
    if not worker.alive:  # one came already
        os._exit(0)

    import gevent

    from meshgate import hub
    from meshgate.server.http import slow_peers
    from meshgate.web.app import create_app

    grpc = _start_grpc(worker, chosen) if chosen.grpc_port else None
    with _Heartbeat(worker):
        core = hub.build(home, chosen)
        app, inbounds = create_app(core, partial(supervision.is_stopping, home, worker.ppid))
        if grpc and worker.age == 1:  # a later hub process serves HTTP, and keeps trying
            grpc.wait_until_listening()
        hub.start(core)
    if not getattr(worker, "uses_own_loop", False):
        app.wsgi_app = slow_peers.guarded(app.wsgi_app)  # type: ignore[method-assign, assignment]
    if not hasattr(worker, "uses_own_loop"):  # our own worker class does this itself
        slow_peers.bound_handshakes(worker.cfg)
    url = _local_url(worker)
    home.announce(url, worker.ppid)
    locks.acquire(home.address_file, wait=1, shared=True)  # shows that we run, even if hub.lock is deleted
    fresh = bool(chosen.agents) and supervision.start(home, worker.ppid)
    agents = _supervised_agents(home, worker) if chosen.agents else []
    gevent.spawn(_open, core, inbounds, worker, url, agents, fresh)
    if grpc:
        gevent.spawn(_serve_grpc, grpc, core, inbounds, _address(worker)[1])

    def finish_requests() -> None:
        inbounds.stop()
        if grpc:
            grpc.finish()

    _stop_on_signals(partial(hub.stop, core, finish_requests), worker)
    gc.freeze()
    return app


def _set_up_process(worker: Any, chosen: settings.Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("meshgate").setLevel(logging.INFO)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, MAX_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_FILES))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := files, hard))
    worker.worker_connections = max(soft - 200, soft // 2)
    for name, ours in GUNICORN_DEFAULTS.items():
        if getattr(worker.cfg, name) == worker.cfg.settings[name].default:
            worker.cfg.set(name, ours)
    # The hub itself decides whom to believe, by trusted_proxies. gunicorn is to believe no header at all.
    worker.cfg.set("secure_scheme_headers", {})
    worker.cfg.set("forwarder_headers", "")
    gc.set_threshold(20_000, 20, 20)
    if not chosen.on_postgres:  # Peewee loads every driver that it finds, and this one costs 20 MB
        sys.modules["psycopg"] = None  # type: ignore[assignment]


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _Heartbeat:
    """Keeps gunicorn from killing a hub that takes long to open its store."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker

    def __enter__(self) -> None:
        signal.signal(signal.SIGALRM, lambda *_: self._worker.notify())
        signal.setitimer(signal.ITIMER_REAL, 1, 1)

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _address(worker: Any) -> tuple[str, int]:
    addresses = [name for listener in worker.sockets if isinstance(name := listener.getsockname(), tuple)]
    if not addresses:
        raise SetupError(
            "The hub needs a TCP address, for its workers and commands. Add --bind 127.0.0.1:43123."
        )
    return addresses[0][0], addresses[0][1]


def _local_url(worker: Any) -> str:
    host, port = _address(worker)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if worker.cfg.is_ssl else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _supervised_agents(home: Home, worker: Any) -> list[str]:
    """Only the first hub process stops if they do not load. A later one has callers who depend on it."""
    import gevent

    agents = supervision.loaded_agents(home, worker.ppid, worker.notify)
    if not agents and worker.age == 1:
        raise SetupError("The agents did not load, so the hub stops.")
    gevent.spawn(supervision.keep, home, worker.ppid)
    return agents


def _start_grpc(worker: Any, chosen: settings.Settings) -> "GrpcProcess":
    from meshgate.server.grpc_process import GrpcProcess, listening

    return GrpcProcess(listening(chosen, _address(worker)[0], worker.cfg))


def _serve_grpc(grpc: "GrpcProcess", core: "Core", inbounds: "InboundMiddleware", http_port: int) -> None:
    from meshgate.web.a2a.grpc_calls import GrpcCalls

    inbounds.opened.wait()
    grpc.serve(GrpcCalls(core, inbounds.endpoints, grpc.where, http_port).answers)


def _open(
    core: "Core", inbounds: "InboundMiddleware", worker: Any, url: str, agents: list[str], fresh: bool
) -> None:
    """Callers wait until the agents are there, so that a hub which answers is a hub that is ready.

    Unless this process has just started their worker, one whose lease runs will do: it is on its way back.
    """
    from meshgate.server.banner import banner
    from meshgate.storage.rows import Worker as WorkerRow

    live, deadline = core.store.live, time.monotonic() + WORKER_WAIT_SECONDS
    while agents and time.monotonic() < deadline:
        if any((one.hub or not fresh) and one.slots.keys() >= set(agents) for one in live.all(WorkerRow)):
            break
        time.sleep(0.005)
    inbounds.opened.set()
    if worker.age == 1:
        print(banner(core, url, agents), flush=True)


def _stop_on_signals(stop_hub: Callable[[], None], worker: Any) -> None:
    import gevent

    def stop() -> None:
        if worker.alive:
            worker.alive = False
            try:
                stop_hub()
            finally:
                os._exit(0)  # gunicorn would wait for every idle connection

    for number in (signal.SIGTERM, signal.SIGQUIT):
        gevent.signal_handler(number, stop)
    # Ctrl-C reaches gunicorn's master too, which lets the agents finish and then sends SIGTERM.
    signal.signal(signal.SIGINT, lambda *_: None)


def _give_up(worker: Any, error: MeshgateError) -> NoReturn:
    """The first worker's failure stops gunicorn, which takes a second one badly. Any other is replaced."""
    first = worker.age == 1
    if not first:
        time.sleep(1)  # the cause may pass, or the first may stop us all
    if first or worker.alive:
        print(f"meshgate: {printable(str(error))}", file=sys.stderr, flush=True)
    os._exit(Arbiter.APP_LOAD_ERROR if first else 1)
