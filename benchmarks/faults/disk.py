"""A full disk, then space again.

The hub's home is a small tmpfs, which is filled under the mixed load and then freed, three times. Mounting
it needs root, or `unshare --map-root-user --mount` before the command.
"""

import contextlib
import errno
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import requests

from benchmarks import load
from benchmarks.faults.trial import Finding, MixedLoad, Trial
from tests.support.hubs import RunningHub, until


def run(trial: Trial) -> Iterator[Finding]:
    hub = trial.new_hub()
    with _small_disk(hub.home), hub:
        pid, task = hub.pid, hub.send("bench")
        with MixedLoad(hub, trial.seed) as mixed:
            for _ in range(3):
                yield from _outage(hub, task)
                mixed.advance(50, 5)
        yield Finding("the hub never restarted", "", hub.http.get(f"{hub.url}/v1/meta").json()["pid"] == pid)
        hub.kill()
        hub.start()
        yield from mixed.check()


def _outage(hub: RunningHub, task: dict[str, object]) -> Iterator[Finding]:
    def send() -> requests.Response:
        return hub.http.post(
            f"{hub.url}/a2a/bench/message:send", json=load.saying("x" * 100_000) | _AT_ONCE, timeout=30
        )

    ballast = hub.home / "ballast"
    _fill(ballast)
    try:
        [refusal] = until(lambda: [answer for answer in [send()] if not answer.ok], 60)
        yield Finding(
            "full: a write is refused, to be retried",
            f"HTTP {refusal.status_code}",
            refusal.status_code == 503,
        )
        time.sleep(2)
        yield Finding(
            "full: a task can be read",
            "",
            hub.rpc("bench", "GetTask", {"id": task["id"]}).get("result") == task,
        )
    finally:
        ballast.unlink()
    began = time.monotonic()
    until(lambda: send().ok, 30)
    yield Finding("freed: seconds until a write is taken", time.monotonic() - began)


_AT_ONCE = {"configuration": {"returnImmediately": True}}


def _fill(path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


@contextlib.contextmanager
def _small_disk(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
