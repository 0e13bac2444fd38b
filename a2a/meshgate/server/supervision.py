"""Starts and ends the supervisor of the `agents`: one for each gunicorn master."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from meshgate import locks
from meshgate.home import Home

_LOOK_SECONDS = 5.0

log = logging.getLogger("meshgate")


def start(home: Home, master: int) -> bool:
    """False if another hub process of this master has done so, or the master is stopping."""
    if is_stopping(home, master) or (lock := locks.acquire(_lock_file(home, master), wait=0.05)) is None:
        return False
    os.ftruncate(lock, 0)
    command = [sys.executable, "-P", "-m", "meshgate.agents.supervision.beside_hub", str(master), str(lock)]
    environment = os.environ | {"MESHGATE_HOME": str(home.path)}
    subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, pass_fds=[lock])
    os.close(lock)
    return True


def keep(home: Home, master: int) -> None:
    """Starts another supervisor whenever there is none. It runs for as long as the hub process."""
    while True:
        time.sleep(_LOOK_SECONDS)
        with suppress(OSError):  # the disk may be full, or the machine out of processes
            if start(home, master):
                log.warning("The agents had no supervisor, so another starts.")


def loaded_agents(home: Home, master: int, keep_alive: Callable[[], object]) -> list[str]:
    """Their names, once the supervisor has loaded them; none if it has given up."""
    path = _lock_file(home, master)
    while locks.is_held(path):
        if lists := [line for line in _lines(path) if line.startswith("[")]:
            names: list[str] = json.loads(lists[-1])
            return names
        keep_alive()
        time.sleep(0.005)
    return []


def end(home: Home, master: int, how: int, impatient: Callable[[], bool] | None = None) -> None:
    """Returns when the supervisor and its workers have gone."""
    path = _lock_file(home, master)
    while locks.is_held(path):
        if how and (pids := [line for line in _lines(path) if line.isdigit()]):
            with suppress(ProcessLookupError):
                os.kill(int(pids[0]), how)
            how = 0
        if impatient and impatient():
            how = signal.SIGQUIT
        time.sleep(0.01)


def mark_stopping(home: Home, master: int) -> None:
    """From now until the master has gone, `is_stopping` is true in its hub processes."""
    with suppress(OSError):  # a full disk must not keep the hub from stopping
        locks.acquire(_stopping_file(home, master), wait=1)


def clear_away(home: Home, master: int) -> None:
    """For a master that is about to exit: ends what is left of its supervisor, and removes its files."""
    end(home, master, signal.SIGQUIT)
    for path in (_lock_file(home, master), _stopping_file(home, master)):
        with suppress(OSError):
            path.unlink()


def is_stopping(home: Home, master: int) -> bool:
    return locks.is_held(_stopping_file(home, master))


def _stopping_file(home: Home, master: int) -> Path:
    return home.worker_lock(f"stopping-{master}")


def _lines(path: Path) -> list[str]:
    return path.read_text().split("\n")[:-1]  # the last may be half written


def _lock_file(home: Home, master: int) -> Path:
    """The supervisor holds it. It has a line with its pid, and one with the agents' names for each load."""
    return home.worker_lock(f"supervisor-{master}")
