"""gunicorn's settings and hooks, for `gunicorn -c python:meshgate.server.config`. This runs in the master."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from typing import Any

from gunicorn import sock

from meshgate import settings
from meshgate.errors import SetupError
from meshgate.home import Home
from meshgate.server import checks, supervision
from meshgate.wire.text import printable

__all__ = [
    "bind",
    "control_socket_disable",
    "loglevel",
    "on_exit",
    "on_starting",
    "post_fork",
    "worker_class",
    "wsgi_app",
]

_FROM_SETTINGS = "meshgate:0"  # stands for `host` and `port`, unless gunicorn's own --bind replaces it
_PREFLIGHT_SECONDS = 20
_BRIEF_DRAIN_SECONDS = 2

wsgi_app = "meshgate.wsgi:app"
worker_class = "meshgate.server.http.worker.HttptoolsWorker"
bind = _FROM_SETTINGS
loglevel = "warning"
control_socket_disable = True


def on_starting(arbiter: Any) -> None:
    home = Home()
    try:
        chosen = settings.load(home)
        checks.gunicorn_setup(arbiter.cfg, chosen)
        home.prepare()
        if not arbiter.master_pid:
            checks.home_is_free(home, chosen)
            if arbiter.cfg.bind == [_FROM_SETTINGS]:
                arbiter.LISTENERS = [_listen(chosen, arbiter)]
    except SetupError as error:
        sys.exit(f"meshgate: {error}")
    for name in ("handle_term", "handle_int"):
        setattr(arbiter, name, _after_draining(arbiter, home, getattr(arbiter, name)))
    arbiter.handle_hup = _if_a_hub_can_start(arbiter, arbiter.handle_hup)


def post_fork(_arbiter: Any, _worker: Any) -> None:
    """Until it has set up its own, a new hub process has the master's handlers, and would miss a stop."""
    for number in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(number, lambda *_: os._exit(0))


def on_exit(arbiter: Any) -> None:
    supervision.clear_away(Home(), arbiter.pid)


def _after_draining(arbiter: Any, home: Home, stop: Any) -> Any:
    """The hub stays up until its worker has finished, so that it can store the results."""

    def impatient(began: float) -> bool:
        if {signal.SIGINT, signal.SIGQUIT} & set(arbiter.wait_for_signals(0.02)):
            return True
        if time.monotonic() - began > _BRIEF_DRAIN_SECONDS:  # a hub process that has died is replaced
            arbiter.reap_workers()
            arbiter.manage_workers()
        return False

    def handle() -> None:
        supervision.mark_stopping(home, arbiter.pid)
        supervision.end(home, arbiter.pid, signal.SIGTERM, partial(impatient, time.monotonic()))
        stop()

    return handle


def _if_a_hub_can_start(arbiter: Any, reload: Any) -> Any:
    """gunicorn ends the old hub process without asking whether the new one has started."""

    def handle() -> None:
        command = [sys.executable, "-P", "-m", "meshgate.server.preflight", str(arbiter.cfg.workers)]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, timeout=_PREFLIGHT_SECONDS)
        except subprocess.CalledProcessError as failure:
            why = failure.stderr.strip()
        except subprocess.TimeoutExpired:
            why = f"Its storage gave no answer in {_PREFLIGHT_SECONDS} s."
        else:
            reload()
            return
        arbiter.log.error("The hub serves on as it was, since a new one would not start. %s", printable(why))

    return handle


def _listen(chosen: settings.Settings, arbiter: Any) -> Any:
    """Takes the first free port from `port` to `max_port`."""
    kind, family = (
        (sock.TCP6Socket, socket.AF_INET6) if ":" in chosen.host else (sock.TCPSocket, socket.AF_INET)
    )
    last = chosen.max_port or chosen.port
    for port in range(chosen.port, last + 1):
        try:
            listener = socket.create_server((chosen.host, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise SetupError(
                    f"Cannot listen on {chosen.host} port {port}: {error.strerror}. Change --host or --port."
                ) from None
        else:
            return kind(listener.getsockname(), arbiter.cfg, arbiter.log, fd=listener.detach())
    taken = f"Port {last} is" if last == chosen.port else f"Ports {chosen.port} to {last} are"
    raise SetupError(f"{taken} in use. Choose another with --port, or set max_port to try the next ones.")
