"""Counters, callers and the audit, of all the hubs together."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter
from typing import Any

from meshgate.control.core import Core
from meshgate.control.views.catalog import View, present
from meshgate.control.views.paging import Query, number, text
from meshgate.errors import BadRequest
from meshgate.gateway.audit import END_OF_TIME, RECENT_ENTRIES, Entry, Wanted, newest_actions
from meshgate.storage.rows import HubRow, Task
from meshgate.wire.text import iso, now_us

OUTCOMES = ("completed", "failed", "canceled", "interrupted")
KEPT_ACTIONS = 50  # of the audit's entries, those that traffic cannot push out
MAX_ACTIVE_IDS = 100  # that are listed for one caller
MAX_AUDIT_ENTRIES = 10_000  # in one answer

_AT = attrgetter("at")


def reports(core: Core) -> dict[str, dict[str, Any]]:
    """Each hub's `Stats.report()`, by its label. Those of other hubs are up to a second old."""
    live = core.store.live
    me = live.get(HubRow, core.cluster.id)
    others = {one.label: one.report for one in live.all(HubRow) if one.report}
    return others | {me.label if me else "": core.gateway.stats.report()}


def audit(core: Core, query: Query) -> list[View]:
    """The audit's newest entries, of those that the query asks for."""
    caller, server_id, task_id, kind = (text(query, one) for one in ("caller", "serverId", "taskId", "kind"))
    wanted = Wanted(
        caller,
        server_id,
        task_id,
        kind,
        _moment(query, "since") or 0,
        _moment(query, "before") or END_OF_TIME,
    )
    limit = number(query, "limit", RECENT_ENTRIES, 1, MAX_AUDIT_ENTRIES)
    found = newest_actions(core.store, wanted, limit)
    found += core.gateway.stats.audit.newest(core.store, wanted, limit)
    return [_entry(entry) for entry in heapq.nlargest(limit, found, key=_AT)]


def _moment(query: Query, name: str) -> int | None:
    if not text(query, name):
        return None
    try:
        moment = datetime.fromisoformat(text(query, name))
    except ValueError:
        raise BadRequest(f"{name}: write a time such as 2027-01-31T09:00:00Z.", field=name) from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1_000_000)


class Traffic:
    """The figures of one moment."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._reports = list(reports(core).values())
        self.streamed: set[str] = {task for report in self._reports for task in report["streams"]}

    def metrics(self) -> View:
        by_server: defaultdict[str, Counter[str]] = defaultdict(Counter)
        total: Counter[str] = Counter()
        outbound: Counter[str] = Counter()
        for report in self._reports:
            outbound.update(report["outbound"])
            for server, counts in report["byServer"].items():
                by_server[server].update(counts)
                total.update(counts)
        started = min(report["started"] for report in self._reports)
        longest = max(report["longest"] for report in self._reports)
        return {
            "startedAt": iso(started),
            "uptimeMs": (now_us() - started) // 1000,
            **_requests(total),
            "tasks": _tasks(total) | {"maxDurationMs": longest // 1000},
            "outbound": {
                "calls": outbound["calls"],
                "errors": outbound["errors"],
                "avgDurationMs": _mean_ms(outbound["duration"], outbound["calls"]),
            },
            "byServer": {server: _requests(counts) | _tasks(counts) for server, counts in by_server.items()},
            "audit": self.audit(),
        }

    def audit(self) -> list[View]:
        """Newest first."""
        store, anything = self._core.store, Wanted()
        actions = newest_actions(store, anything, RECENT_ENTRIES)
        rest = self._core.gateway.stats.audit.newest(store, anything, RECENT_ENTRIES)
        kept = actions[:KEPT_ACTIONS]
        kept += heapq.nlargest(RECENT_ENTRIES - len(kept), rest + actions[KEPT_ACTIONS:], key=_AT)
        return [_entry(entry) for entry in sorted(kept, key=_AT, reverse=True)]

    def callers(self) -> list[View]:
        """The one seen last comes first."""
        seen: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        for report in self._reports:
            for row in report["callers"]:
                seen[row["id"]].append(row)
        live, (active, counts) = self._core.store.live, self._active()
        streaming = {task.sender for one in self.streamed if (task := live.get(Task, one))}
        found = [
            _caller(rows)
            | {"activeTaskIds": active[name], "activeCount": counts[name], "streaming": name in streaming}
            for name, rows in seen.items()
        ]
        return sorted(found, key=lambda caller: caller["lastSeen"], reverse=True)

    def _active(self) -> tuple[defaultdict[str, list[str]], Counter[str]]:
        """By caller: some of its active tasks, and how many it has. It does not go through a long queue."""
        live, counts = self._core.store.live, Counter[str]()
        ids: defaultdict[str, list[str]] = defaultdict(list)

        def add(sender: str, task_ids: Collection[str]) -> None:
            counts[sender] += len(task_ids)
            ids[sender] += islice(task_ids, MAX_ACTIVE_IDS - len(ids[sender]))

        for slot in live.groups(Task, "slot"):
            for task in live.group(Task, "slot", slot):
                if task.origin == "a2a":
                    add(task.sender, [task.id])
        queues = self._core.gateway.lifecycle.queues
        for load in queues.loads.values():
            if (first := queues.oldest(load)) and first.origin == "a2a":
                add(first.sender, load.waiting)
        return ids, counts


def _caller(rows: list[dict[str, Any]]) -> View:
    last = max(rows, key=lambda row: row["last_seen"])
    return {
        "id": last["id"],
        "label": last["id"],
        "source": last["source"],
        "firstSeen": iso(min(row["first_seen"] for row in rows)),
        "lastSeen": iso(last["last_seen"]),
        "taskCount": sum(row["tasks"] for row in rows),
    }


def _requests(counts: Counter[str]) -> View:
    return {"requests": counts["requests"], "authFailures": counts["authFailures"]}


def _tasks(counts: Counter[str]) -> View:
    settled = sum(counts[outcome] for outcome in OUTCOMES)
    return {name: counts[name] for name in ("created", *OUTCOMES)} | {
        "avgDurationMs": _mean_ms(counts["duration"], settled)
    }


def _mean_ms(microseconds: int, count: int) -> int:
    return round(microseconds / count / 1000) if count else 0


def _entry(entry: Entry) -> View:
    return {"at": iso(entry.at), "kind": entry.kind} | present(
        serverId=entry.server_id,
        taskId=entry.task_id,
        method=entry.method,
        source=entry.source,
        detail=entry.detail,
        caller=entry.caller,
        credential=entry.credential,
    )
