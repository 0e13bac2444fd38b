"""A clock that jumps.

A preloaded library, built with `cc`, moves the wall clock of the hub's processes alone, under the mixed load.
Their monotonic clock runs on, as it does when a machine's time is set. One task, with a budget of ten
minutes, and one member stay through every jump.
"""

import struct
import subprocess
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path

from benchmarks import answers, load
from benchmarks.faults.trial import Finding, MixedLoad, Trial
from meshgate import Hub
from tests.support.hubs import RunningHub

OFFSET_HOURS = (2, -2, 48, -9000, 0)


def run(trial: Trial) -> Iterator[Finding]:
    library, offset = trial.folder / "clock.so", trial.folder / "offset"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
    offset.write_bytes(bytes(8))
    env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(offset)}
    with trial.new_hub(env=env) as hub, Hub(hub.url).join("main", "stays") as member:
        presence = member.status()["presenceId"]
        with load.call(f"{hub.url}/a2a/bench", "SendMessage", load.saying("wait jumps")) as waiting:
            with MixedLoad(hub, trial.seed) as mixed:
                for hours in OFFSET_HOURS:
                    _jump(hub, offset, hours)
                    began = time.monotonic()
                    mixed.advance(50, 5)
                    yield Finding(
                        f"at {hours:+} h: seconds for 50 messages and 5 tasks", time.monotonic() - began
                    )
            hub.send("side", "release jumps")
            state = answers.task_in(waiting.finish(600)).status.state
        yield Finding("the long task", state, state == answers.COMPLETED)
        yield Finding("the member kept its presence", "", member.status()["presenceId"] == presence)
        yield from mixed.check()


def _jump(hub: RunningHub, offset: Path, hours: int) -> None:
    with offset.open("r+b") as file:
        file.write(struct.pack("q", hours * 3600))
    time.sleep(2)  # for the hub's timers to see it
    date = parsedate_to_datetime(hub.http.get(f"{hub.url}/healthz", timeout=30).headers["Date"])
    answers.expect(round((date.timestamp() - time.time()) / 3600), hours, "the hub's lead in hours")
