"""SendMessage.

Blocking JSON-RPC calls to an echo agent, each in a new context. On every server the task is submitted,
works, gains one artifact and completes. meshgate runs the agent in a separate worker, and syncs to SQLite
before it answers. `sdk-` is `a2a-sdk` under uvicorn with uvloop and httptools, in memory or on SQLite in
WAL mode. `js-memory` is `@a2a-js/sdk` under Express.
"""

from collections.abc import Iterator

import psutil

from benchmarks import load, machine, servers
from benchmarks.report import Goal, Result, Table, under
from benchmarks.rounds import US, Plan

GOALS = {
    1: {"sdk-memory": Goal(1.5, 2)},
    32: {"sdk-memory": Goal(6, 10), "sdk-sqlite": Goal(30), "js-memory": Goal(1.1, 2)},
}


def run(plan: Plan) -> Iterator[Result]:
    with servers.started(plan, US, "sdk-memory", "sdk-sqlite", "js-memory") as running:
        yield _idle(running)
        for server in running.values():
            load.echoes([server.url], 8, plan.size(2, 0.3))  # also for Node's compiler to warm up
        for connections, goals in GOALS.items():
            yield plan.compare(
                f"{connections} connection{'s' * (connections > 1)}",
                "requests/s",
                running,
                lambda one, lanes=connections: one.weighed(load.echoes([one.url], lanes, plan.size(1.5, 1))),
                goals,
            )


def _idle(running: dict[str, servers.Server]) -> Table:
    rows = []
    for name, server in running.items():
        for role, process in (
            machine.roles(server.pid) if name == US else {"server": psutil.Process(server.pid)}
        ).items():
            rss = machine.rss_mb(process.pid)
            target = under(rss, 70, " MB") if role == "hub" else ""
            rows.append((name, role, rss, machine.memory_mb([process]), target))
    return Table("Memory when idle:", ("contender", "process", "RSS MB", "PSS MB", "target"), rows)
