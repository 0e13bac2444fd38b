"""Every stated limit, just under and far over.

Each runs on a new hub with the default settings. What is under must be taken, and what is over refused,
each within 30 s. The hub must then still answer, and its peak memory must stay under 400 MB.
"""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.faults import attempts
from benchmarks.faults.trial import Finding, Trial
from tests.support.hubs import RunningHub

CAP_SECONDS = 30
CAP_MB = 400
MIB = 1 << 20


class Limit(NamedTuple):
    name: str
    attempt: Callable[[RunningHub, int], str]
    under: int
    over: int


LIMITS = (
    Limit("A2A body, bytes", attempts.a2a_body, 8 * MIB, 512 * MIB),
    Limit("A2A body without a length, bytes", attempts.chunked_body, 8 * MIB, 512 * MIB),
    Limit("JSON depth", attempts.depth, 64, 1_000_000),
    Limit("parts of a message", attempts.parts, 1000, 500_000),
    Limit("a task's output, MiB", attempts.output, 63, 2000),
    Limit("`turn.state`, bytes", attempts.state, MIB - 100, 100 * MIB),
    Limit("a caller's waiting tasks", attempts.tasks, 10_000, 11_000),
    Limit("a stranger's requests a minute", attempts.requests_a_minute, 120, 2000),
    Limit("webhooks of a task", attempts.webhooks, 20, 200),
    Limit("control body, bytes", attempts.control_body, MIB, 512 * MIB),
    Limit("project body, bytes", attempts.project_body, 2 * MIB, 512 * MIB),
    Limit("project name", attempts.project_name, 64, MIB),
    Limit("member name", attempts.member_name, 32, 10_000),
    Limit("messageId", attempts.message_id, 128, MIB),
    Limit("mesh content, bytes", attempts.content, 4 * MIB, 5 * MIB),
    Limit("mesh content as gzip, bytes", attempts.zipped, 4 * MIB, 1000 * MIB),
    Limit("mesh frame, bytes", attempts.frame, 6 * MIB, 256 * MIB),
    Limit("attachments", attempts.attachments, 8, 10_000),
    Limit("attachment name, bytes", attempts.attachment_name, 255, MIB),
    Limit("frames in a batch", attempts.batch, 1000, 20_000),
    Limit("messages in a mailbox", attempts.mailbox, 10_000, 50_000),
    Limit("a mailbox, in messages of 4 MiB", attempts.large_mail, 63, 200),
)


def run(trial: Trial) -> Iterator[Finding]:
    for limit in LIMITS:
        with trial.new_hub(attempts.AGENTS) as hub:
            under, under_seconds = _timed(hub, limit, limit.under)
            over, over_seconds = _timed(hub, limit, limit.over)
            peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{hub.pid}/status").read_text())[0]) / 1000
            hub.act("inbound.sendTest", id="side", text="still there?")
        said = f"{limit.under:,}: {under or 'taken'}; {limit.over:,}: {over or 'taken'}"
        seconds = max(under_seconds, over_seconds)
        held = not under and bool(over) and over != "HTTP 500" and seconds < CAP_SECONDS and peak < CAP_MB
        yield Finding(limit.name, f"{said}; {seconds:.1f} s, {peak:.0f} MB", held)


def _timed(hub: RunningHub, limit: Limit, size: int) -> tuple[str, float]:
    began = time.monotonic()
    return limit.attempt(hub, size), time.monotonic() - began
