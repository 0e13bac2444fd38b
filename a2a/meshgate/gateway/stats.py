"""What this hub notes of its traffic: the audit, and counters and callers that begin anew at each start."""

import logging
from bisect import bisect_left
from collections import Counter, OrderedDict, defaultdict
from typing import Any

import msgspec

from meshgate.gateway.access.principal import Principal
from meshgate.gateway.audit import Entry, TrafficLog
from meshgate.storage.rows import Task
from meshgate.wire import states
from meshgate.wire.text import now_us, printable, quoted

MAX_CALLERS = 1000
CALLER_IDLE_US = 3600 * 1_000_000
TURN_BUCKETS = (0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800)  # seconds

log = logging.getLogger("meshgate")

_OUTCOMES = {states.COMPLETED: "completed", states.CANCELED: "canceled"} | dict.fromkeys(
    states.INTERRUPTED, "interrupted"
)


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
    audit: TrafficLog = msgspec.field(default_factory=TrafficLog)

    def request(
        self, inbound: str, method: str, caller: str, source: str, credential: str = "", task_id: str = ""
    ) -> None:
        now = now_us()
        self.by_server[inbound]["requests"] += 1
        self.audit.add(
            Entry(now, "inbound.request", inbound, task_id[:64], method, source, "", caller, credential)
        )
        if row := self.callers.get(caller):
            row.source, row.last_seen = source, now
            self.callers.move_to_end(caller)
        else:
            self.callers[caller] = CallerRow(caller, source, now, now)
            if len(self.callers) > MAX_CALLERS:
                self.callers.popitem(last=False)

    def auth_failure(self, inbound: str, caller: Principal) -> None:
        self.by_server[inbound]["authFailures"] += 1
        self.note("inbound.auth.failure", caller, inbound, caller.refusal)

    def note(self, kind: str, caller: Principal, server_id: str = "", detail: str = "") -> None:
        """Puts something that a caller did into the audit."""
        source, detail = caller.origin.source, printable(detail[:200])
        self.audit.add(
            Entry(now_us(), kind, server_id, "", "", source, detail, caller.name, caller.credential)
        )

    def task_created(self, task: Task) -> None:
        self.by_server[task.inbound]["created"] += 1
        self.audit.add(
            Entry(task.created, "task.created", task.inbound, task.id, "", task.sender, "", task.sender)
        )
        if task.origin == "a2a" and (row := self.callers.get(task.sender)):
            row.tasks += 1

    def task_settled(self, task: Task, duration: int) -> None:
        counts = self.by_server[task.inbound]
        counts[_OUTCOMES.get(task.state, "failed")] += 1
        counts["duration"] += max(duration, 0)
        counts[f"le{bisect_left(TURN_BUCKETS, duration / 1e6)}"] += 1
        self.longest = max(self.longest, duration)
        self.audit.add(
            Entry(task.updated, "task.settled", task.inbound, task.id, "", "", task.state, task.sender)
        )
        if task.state == states.FAILED:
            log.warning("task=%s inbound=%s failed: %s", task.id, task.inbound, quoted(task.status_text, 200))

    def outbound_call(self, outbound: str, task_id: str, duration: int, error: str = "") -> None:
        self.outbound.update(calls=1, errors=bool(error), duration=duration)
        kind = "outbound.error" if error else "outbound.call"
        self.audit.add(Entry(now_us(), kind, outbound, task_id, detail=printable(error[:200])))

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
        }
