"""What the figures were measured on, and what processes use of it."""

import contextlib
import os
import platform
import re
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import psutil

from tests.support.hubs import ROOT

MB = 1e6
_PACKAGES = ("meshgate", "gunicorn", "gevent", "a2a-sdk", "uvicorn", "uvloop", "nats-py", "redis", "hiredis")


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    js_sdk = re.findall(r'"(@a2a-js/sdk)": "(.*)"', (ROOT / "tests/peers/package.json").read_text())
    programs = {name: shutil.which(name) for name in ("node", "nats-server", "redis-server", "psql")}
    versions = {
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        **{name: version(name) for name in _PACKAGES},
        **dict(js_sdk),
        **{name: _version(path) for name, path in programs.items() if path},
    }
    return (
        f"Machine: {os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.release()}. "
        f"A small write and its sync take {_sync_ms():.2f} ms. "
        f"Load average at the start: {os.getloadavg()[0]:.1f}. "
        "Clients and servers share the cores, over loopback.\n\n"
        f"Versions: {', '.join(f'{name} {number}' for name, number in versions.items())}."
    )


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def roles(master: int) -> dict[str, psutil.Process]:
    """The processes of a `meshgate serve` that has never crashed, each the child of the one before."""
    return dict(zip(("gunicorn master", "hub", "supervisor", "worker"), family(master), strict=True))


def memory_mb(processes: Iterable[psutil.Process]) -> float:
    """Their proportional set size, which counts a shared page once."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / MB


def rss_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / MB


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _version(program: str) -> str:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    return str(re.findall(r"\d+(?:\.\d+)+", said)[0])


def _sync_ms() -> float:
    took = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(50):
            began = time.monotonic()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            took.append(time.monotonic() - began)
    return statistics.median(took) * 1000


def synced_copy(source: str | Path, target: str | Path) -> None:
    """Unsynced, gigabytes would be written out in the middle of a later measurement."""
    with open(shutil.copy2(source, target), "rb") as copy:
        os.fsync(copy.fileno())
