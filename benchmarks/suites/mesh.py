"""The mesh.

All members are in one Python process, each with its own connection, and send texts of 80 bytes. A message
is in flight until the server has confirmed every recipient's acknowledgement; meshgate also tells the
sender of each. meshgate and Redis (`appendfsync always`; redis-py with hiredis, pipelined writes, batched
reads and acknowledgements) sync first. JetStream (nats-py on uvloop, asynchronous publishing, batched
acknowledgements) writes files but does not sync each write. The peers' streams are deleted after each round,
before memory is read; meshgate keeps its history.
"""

import asyncio
import contextlib
import functools
import json
import time
from collections.abc import Iterator
from types import ModuleType

import psutil
import uvloop
from websockets.asyncio.client import ClientConnection, connect

from benchmarks import frames, machine, servers
from benchmarks.answers import expect
from benchmarks.brokers import hub, jetstream, redis_streams
from benchmarks.brokers.flows import Flow, deliveries
from benchmarks.report import Goal, Result, Sample, Table, under
from benchmarks.rounds import US, Plan
from meshgate.ws.link import PING_SECONDS
from tests.support.hubs import RunningHub

BROKERS = {US: hub, "jetstream": jetstream, "redis": redis_streams}
PER_PROJECT = 20

_DIRECT = {"jetstream": Goal(1.3, 2), "redis": Goal(aim=1)}
_BROADCAST = dict.fromkeys(("jetstream", "redis"), Goal(1.1, 2))
_LOADS = {
    "32 senders, 32 in flight each": ({f"m{n}": [f"m{(n + 1) % 32}"] for n in range(32)}, 32, _DIRECT),
    "broadcast to 50, 32 in flight": ({"sender": [f"m{n}" for n in range(50)]}, 32, _BROADCAST),
    "round trip, one in flight": ({"sender": ["m0"]}, 1, {"redis": Goal(aim=1)}),
}


def run(plan: Plan) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        running = {
            name: (BROKERS[name], *stack.enter_context(BROKERS[name].serve(plan)))
            for name in plan.chosen(*BROKERS)
        }
        for title, (routes, in_flight, goals) in _LOADS.items():
            measure = functools.partial(_carry, routes, in_flight, plan.size(1.2, 1))
            yield plan.compare(title, "deliveries/s", running, measure, goals)
    if plan.chosen(US):
        with servers.new_hub(plan) as running_hub:
            yield uvloop.run(_idle(running_hub, plan.size(10_000, 500), plan.size(PING_SECONDS * 1.2, 1)))


def _carry(
    routes: dict[str, list[str]], in_flight: int, seconds: float, running: tuple[ModuleType, str, int]
) -> Sample:
    broker, url, pid = running
    flows = [Flow(sender, recipients, in_flight, seconds) for sender, recipients in routes.items()]
    broker.carry(url, flows)
    sample = deliveries(flows)
    sample.memory_mb = machine.memory_mb(machine.family(pid))
    return sample


async def _idle(running: RunningHub, count: int, seconds: float) -> Table:
    projects = [running.create_project() for _ in range(count // PER_PROJECT)]
    process = [psutil.Process(running.pid)]
    before, began = machine.rss_mb(running.pid), time.monotonic()
    sockets = []
    for project in projects:
        sockets += await asyncio.gather(*(_join(running, project, f"m{n}") for n in range(PER_PROJECT)))
    joining, cpu = time.monotonic() - began, machine.cpu_seconds(process)
    await asyncio.sleep(seconds)
    busy = (machine.cpu_seconds(process) - cpu) / seconds
    after = machine.rss_mb(running.pid)
    present = sum(
        len(running.http.get(f"{running.url}/v1/peers?project={one}").json()["peers"]) for one in projects
    )
    expect(present, count, "the number of members still present")
    for socket in sockets:
        socket.transport.abort()
    each = (after - before) * 1000 / count
    return Table(
        f"Idle members on one hub, {PER_PROJECT} to a project:",
        ("members", "seconds to join", "hub RSS MB", "KB each", "hub CPU % while idle", "target"),
        [(count, joining, after, each, busy * 100, under(each, 50, " KB"))],
    )


async def _join(running: RunningHub, project: str, name: str) -> ClientConnection:
    socket = await connect(f"{running.ws_url}/v1/connect", ping_interval=None, max_queue=None, proxy=None)
    await socket.send(frames.hello(project, name))
    expect(json.loads(await socket.recv())["type"], "claimed", "the answer to hello")
    return socket
