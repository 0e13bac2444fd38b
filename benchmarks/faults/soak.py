"""A soak.

Rounds of the mixed load, of tasks with files, and of streams whose callers hang up. After each round the hub
and the worker are measured at rest. The first third is for warming up. A figure is flat if its median grows
from the second third to the last by at most 5 MB, 2 threads, 2 descriptors or no file.
"""

import base64
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import load, machine
from benchmarks.answers import expect
from benchmarks.faults.trial import Finding, MixedLoad, Trial
from meshgate import Hub
from tests.support.hubs import RunningHub, until

ALLOWANCES = {"MB": 5, "threads": 2, "descriptors": 2, "files": 0}

READER = """
@agent
def reader(turn):
    return str(len(turn.files[0].path.read_bytes()))
"""


def run(trial: Trial) -> Iterator[Finding]:
    scratch = trial.folder / "scratch"
    scratch.mkdir()
    with trial.new_hub(READER, env={"TMPDIR": str(scratch)}) as hub:
        roles = machine.roles(hub.process.pid)
        readings, visits, end = [], 0, time.monotonic() + trial.soak_seconds
        while time.monotonic() < end or len(readings) < 3:
            visits += _round(hub, trial.seed + len(readings), min(10, trial.soak_seconds / 12))
            readings.append(_reading({name: roles[name] for name in ("hub", "worker")}, scratch, hub.home))
    yield Finding("rounds, each checked; and memberships", f"{len(readings)}; {visits:,}")
    third = len(readings) // 3
    for name in readings[0]:
        series = [reading[name] for reading in readings]
        early, middle, late = map(statistics.median, (series[:third], series[third:-third], series[-third:]))
        flat = late <= middle + ALLOWANCES[name.split()[-1]]
        yield Finding(f"{name}, in each third", f"{early:.0f} → {middle:.0f} → {late:.0f}", flat)


def _round(hub: RunningHub, seed: int, seconds: float) -> int:
    end = time.monotonic() + seconds
    file = {"raw": base64.b64encode(bytes(10_000)).decode(), "filename": "a.bin"}
    with MixedLoad(hub, seed) as mixed:
        while time.monotonic() < end:
            with load.call(
                f"{hub.url}/a2a/bench", "SendStreamingMessage", load.saying("ticks 5 0.01")
            ) as stream:
                stream.first_event()
            expect(
                hub.send("reader", parts=[file])["artifacts"][0]["parts"],
                [{"text": "10000"}],
                "the file's size",
            )
            time.sleep(0.05)
    list(mixed.check())
    for client in mixed.mesh.hubs:
        client.api.close()
    with Hub(hub.url, hub.token) as client:
        until(lambda: not client.roster(mixed.mesh.project).peers)
        client.delete_project(mixed.mesh.project)
    time.sleep(0.5)
    return len(mixed.mesh.visits)


def _reading(processes: dict[str, psutil.Process], *folders: Path) -> dict[str, float]:
    reading: dict[str, float] = {
        "temporary and home files": sum(1 for one in folders for _ in one.rglob("*"))
    }
    for name, process in processes.items():
        reading[f"{name} MB"] = machine.rss_mb(process.pid)
        reading[f"{name} threads"] = process.num_threads()
        reading[f"{name} descriptors"] = process.num_fds()
    return reading
