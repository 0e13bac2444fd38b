"""What must hold before a hub starts."""

import os
import time
from importlib.util import find_spec
from typing import Any

from meshgate import locks
from meshgate.errors import SetupError
from meshgate.home import Home
from meshgate.settings import Settings

HOW = "Start it with `meshgate serve`, or with `gunicorn -k gevent meshgate.wsgi:app`."
_SEVERAL = "To run several, set storage to a postgresql:// URL and set redis_url."
_ORPHAN_SECONDS = 2.0  # a hub whose master was killed exits within a second


def gunicorn_setup(config: Any, settings: Settings) -> None:
    if config.worker_class.__name__ not in ("HttptoolsWorker", "GeventWorker"):
        raise SetupError(
            f"The hub needs gunicorn's gevent worker class, not {config.worker_class_str}. {HOW}"
        )
    worker_count(config.workers, settings)
    extras(settings)


def extras(settings: Settings) -> None:
    if settings.grpc_port and not (find_spec("grpc") and find_spec("a2a") and find_spec("a2a.types")):
        raise SetupError("grpc_port needs the extra `grpc`, or: pip install a2a-sdk grpcio")


def worker_count(workers: int, settings: Settings) -> None:
    if workers > 1 and not settings.redis_url:
        raise SetupError(
            f"gunicorn was asked for {workers} workers, and one hub process holds the home. "
            f"Use -w 1. {_SEVERAL}"
        )


def home_is_free(home: Home, settings: Settings) -> None:
    os.close(take_home(home, settings, master=0))


def take_home(home: Home, settings: Settings, master: int) -> int:
    """Waits for a hub of the same master, which is the one that a reload is replacing."""
    deadline = time.monotonic() + _ORPHAN_SECONDS
    while (lock := _lock_home(home, shared=bool(settings.redis_url))) is None:
        time.sleep(0.02)
        holder = home.running_hub()
        if time.monotonic() > deadline and not (holder and holder["master"] == master):
            who = (
                f"the hub with pid {holder['pid']} at {holder['url']}"
                if holder
                else "another meshgate process"
            )
            raise SetupError(
                f"The home {home.path} is in use by {who}. Stop that, or choose another --home. {_SEVERAL}"
            )
    if not settings.redis_url:
        home.address_file.unlink(missing_ok=True)
    return lock


def _lock_home(home: Home, *, shared: bool) -> int | None:
    """A running hub also locks its address file, which counts if its lock file was deleted."""
    if not shared and locks.is_held(home.address_file):
        return None
    return locks.acquire(home.lock_file, shared=shared)
