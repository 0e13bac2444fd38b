"""This hub's counters, callers and recent traffic. They live in memory, and begin again at each start."""

import logging
from bisect import bisect_left
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import msgspec

from meshgate.storage.rows import Task
from meshgate.wire import states
from meshgate.wire.text import now_us, quoted

AUDIT_ENTRIES = 200
MAX_CALLERS = 1000
CALLER_IDLE_US = 3600 * 1_000_000
TURN_BUCKETS = (0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800)  # seconds

log = logging.getLogger("meshgate")

_OUTCOMES = {states.COMPLETED: "completed", states.CANCELED: "canceled"} | dict.fromkeys(
    states.INTERRUPTED, "interrupted"
)


class Entry(msgspec.Struct, gc=False, array_like=True):
    at: int
    kind: str
    server_id: str = ""
    task_id: str = ""
    method: str = ""
    source: str = ""
    detail: str = ""


class CallerRow(msgspec.Struct, gc=False):
    id: str  # a token's name, or else an address; it is also `Task.sender`
    source: str
    first_seen: int
    last_seen: int
    tasks: int = 0


class Stats(msgspec.Struct):
    """Times and durations are in microseconds."""

    started: int = msgspec.field(default_factory=now_us)
    by_server: defaultdict[str, Counter[str]] = msgspec.field(default_factory=lambda: defaultdict(Counter))
    outbound: Counter[str] = msgspec.field(default_factory=Counter)
    longest: int = 0
    callers: OrderedDict[str, CallerRow] = msgspec.field(default_factory=OrderedDict)
    streams: Counter[str] = msgspec.field(default_factory=Counter)  # open ones, by task
    audit: deque[Entry] = msgspec.field(default_factory=lambda: deque(maxlen=AUDIT_ENTRIES))

    def request(self, inbound: str, method: str, caller: str, source: str) -> None:
        now = now_us()
        self.by_server[inbound]["requests"] += 1
        self.audit.append(Entry(now, "inbound.request", inbound, "", method, source))
        if row := self.callers.get(caller):
            row.source, row.last_seen = source, now
            self.callers.move_to_end(caller)
        else:
            self.callers[caller] = CallerRow(caller, source, now, now)
            if len(self.callers) > MAX_CALLERS:
                self.callers.popitem(last=False)

    def auth_failure(self, inbound: str, source: str) -> None:
        self.by_server[inbound]["authFailures"] += 1
        self.audit.append(Entry(now_us(), "inbound.auth.failure", inbound, source=source))

    def task_created(self, task: Task) -> None:
        self.by_server[task.inbound]["created"] += 1
        self.audit.append(Entry(task.created, "task.created", task.inbound, task.id, source=task.sender))
        if task.origin == "a2a" and (row := self.callers.get(task.sender)):
            row.tasks += 1

    def task_settled(self, task: Task, duration: int) -> None:
        counts = self.by_server[task.inbound]
        counts[_OUTCOMES.get(task.state, "failed")] += 1
        counts["duration"] += max(duration, 0)
        counts[f"le{bisect_left(TURN_BUCKETS, duration / 1e6)}"] += 1
        self.longest = max(self.longest, duration)
        self.audit.append(Entry(task.updated, "task.settled", task.inbound, task.id, detail=task.state))
        if task.state == states.FAILED and task.error != "quota":
            log.warning("task=%s inbound=%s failed: %s", task.id, task.inbound, quoted(task.status_text, 200))

    def outbound_call(self, outbound: str, task_id: str, duration: int, error: str = "") -> None:
        self.outbound.update(calls=1, errors=bool(error), duration=duration)
        kind = "outbound.error" if error else "outbound.call"
        self.audit.append(Entry(now_us(), kind, outbound, task_id, detail=error[:200]))

    def report(self) -> dict[str, Any]:
        """A copy in plain JSON values, as other hubs see it."""
        recent = [row for row in self.callers.values() if row.last_seen > now_us() - CALLER_IDLE_US]
        return {
            "started": self.started,
            "byServer": {server: dict(counts) for server, counts in self.by_server.items()},
            "outbound": dict(self.outbound),
            "longest": self.longest,
            "callers": msgspec.to_builtins(recent),
            "streams": list(self.streams),
            "audit": msgspec.to_builtins(list(self.audit)),
        }
