"""A large file.

`RemoteAgent` sends one file to an agent, whose child copies it, and saves the copy that comes back. So the
hub, on SQLite, takes it twice and gives it twice. Meanwhile another caller sends a small message every
20 ms. Memory is the rise of each process's peak RSS. The child's copy is on the hub's disk, where each commit
waits for it, so the last row times small calls beside such a copy alone, with no file going through the hub.
"""

import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import machine
from benchmarks.answers import expect
from benchmarks.report import Result, Table
from benchmarks.rounds import US, Plan
from meshgate import RemoteAgent
from tests.support.hubs import ROOT, RunningHub

_MIB = 1 << 20


def run(plan: Plan) -> Iterator[Result]:
    if not plan.chosen(US):
        return
    folder, mebibytes = plan.new_folder(), plan.size(1024, 64)
    with (folder / "in.bin").open("wb") as file:
        file.writelines(os.urandom(_MIB) for _ in range(mebibytes))
        os.fsync(file.fileno())  # or the system would write it out in the middle of the measurement
    hub = RunningHub(folder)
    hub.settings["agents"] = [str(ROOT / "tests/files/copiers.py"), str(ROOT / "examples/hello.py")]
    with hub:
        front = RemoteAgent(f"{hub.url}/a2a/front", timeout=600)
        (folder / "small.bin").write_bytes(b"so that all code is loaded")
        front.send(files=[folder / "small.bin"])
        pids = {"caller": os.getpid()} | {
            name: one.pid for name, one in machine.roles(hub.process.pid).items()
        }
        for pid in pids.values():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again from the present RSS
        before = {name: _peak_mb(pid) for name, pid in pids.items()}
        began = time.monotonic()
        waits = _beside(hub, lambda: front.send(files=[folder / "in.bin"]).files[0].save(folder / "out.bin"))
        took = time.monotonic() - began
        rises = [(f"{name}, MB more", _peak_mb(pid) - before[name]) for name, pid in pids.items()]
        wanted = zlib.crc32(b"copied", _crc(folder / "in.bin"))
        expect(_crc(folder / "out.bin"), wanted, "The copy's checksum")
        control = _beside(hub, lambda: machine.synced_copy(folder / "in.bin", folder / "plain.bin"))
    others_ms = [
        ("small calls, median ms", waits[len(waits) // 2] * 1000),
        ("their 99th percentile, ms", waits[len(waits) * 99 // 100] * 1000),
        ("the slowest, ms", waits[-1] * 1000),
        ("the slowest beside a plain copy, ms", control[-1] * 1000),
    ]
    yield Table(f"{mebibytes:,} MiB there and back:", ("", US), [("seconds", took), *rises, *others_ms])


def _beside(hub: RunningHub, work: Callable[[], object]) -> list[float]:
    """How long the small calls took that were made during the work, the slowest last."""
    done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        waits = thread.submit(_small_calls, hub, done)
        try:
            work()
        finally:
            done.set()
    return sorted(waits.result())


def _small_calls(hub: RunningHub, done: threading.Event) -> list[float]:
    waits = []
    while not done.wait(0.02) or not waits:
        began = time.monotonic()
        expect(hub.send("shout")["status"]["state"], "TASK_STATE_COMPLETED", "A small call's state")
        waits.append(time.monotonic() - began)
    return waits


def _peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def _crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while piece := file.read(_MIB):
            crc = zlib.crc32(piece, crc)
    return crc
