"""A full store.

Two hubs on SQLite: one holds a thousand finished tasks and a thousand mesh messages, the other a million of
each, copied from real ones. Reads pick a task or a place in history at random, so some come from the disk
and not the system's cache. An open panel asks for its Activity page every 2 s.
"""

import atexit
import contextlib
import functools
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import answers, fill, load, machine, servers
from benchmarks.answers import expect
from benchmarks.report import Goal, Result, Sample, Table
from benchmarks.rounds import US, Plan, repeat
from meshgate import Hub
from tests.support.hubs import RunningHub

TEXT = "Please look at the latest draft, and say what you would change."
PANEL_SECONDS = 2.0
ABOUT_THE_SAME = Goal(0.67)
PAGES = {  # and what each shows
    "mesh": TEXT,
    "inbound": "/a2a/bench",
    "outbound": "Outbound",
    "activity": "bench",
}


@dataclass
class Filled:
    hub: RunningHub
    count: int

    @property
    def endpoint(self) -> str:
        return f"{self.hub.url}/a2a/bench"

    def latency(self, job: load.Job, seconds: float) -> Sample:
        took = []

        def call() -> None:
            request, check = job()
            body = connection.send(request).finish()
            took.append(time.monotonic() - connection.began)
            check(body)

        with load.Connection(self.hub.url) as connection:
            repeat(call, seconds, at_least=5)
        return Sample.latency(took)

    def get(self, path: str) -> bytes:
        return load.request(self.hub.url + path, headers=self.hub.admin)


def run(plan: Plan) -> Iterator[Result]:
    if not plan.chosen(US):
        return
    with contextlib.ExitStack() as stack:
        full, small = stores = filled_hubs(plan, stack)
        seconds = plan.size(0.25, 0.1)

        def compare(title: str, measure: Callable[[Filled], Sample]) -> Result:
            return plan.compare(title, "ms", stores, measure, {small: ABOUT_THE_SAME}, subject=full)

        yield Table(
            "After the start:",
            ("store", "file MB", "hub RSS MB"),
            [(name, _file_mb(one.hub), machine.rss_mb(one.hub.pid)) for name, one in stores.items()],
        )
        for title, job in _JOBS.items():
            yield compare(title, lambda one, job=job: one.latency(job(one), seconds))
        yield compare("mesh send, delivered", lambda one: _mesh_send(one, seconds))
        yield plan.compare(
            f"SendMessage, 32 connections, {full}",
            "requests/s",
            {"panel open": _with_panel, "no panel": _throughput},
            lambda measure: measure(stores[full]),
            {"no panel": Goal(0.95)},
            subject="panel open",
        )
    yield _growth(plan)


def filled_hubs(plan: Plan, stack: contextlib.ExitStack) -> dict[str, Filled]:
    """A hub on a full store, and then one on a small store. Each has a copy of its own to change."""
    hubs = {}
    for count in (plan.size(1_000_000, 20_000), 1000):
        hub = servers.new_hub(plan)
        shutil.copytree(_filled_home(count), hub.home, copy_function=machine.synced_copy)
        hubs[f"{count:,} stored"] = Filled(stack.enter_context(hub), count)
    return hubs


@functools.cache
def _filled_home(count: int) -> Path:
    """Filling takes long, so a home is kept for the other suites, until the process ends."""
    folder = Path(tempfile.mkdtemp(prefix="meshgate-bench-"))
    atexit.register(shutil.rmtree, folder)
    with servers.new_hub(Plan(folder)) as hub:
        hub.send("bench", TEXT)
        with Hub(hub.url) as client, client.join("main", "ann") as ann, client.join("main", "bob"):
            ann.send("bob", TEXT).wait()
        hub.stop()
    fill.multiply(hub.home, count)
    return hub.home


def _file_mb(hub: RunningHub) -> float:
    return (hub.home / "meshgate.sqlite").stat().st_size / machine.MB


def _json(body: bytes) -> Any:
    return answers.decoded(body, dict)


def _history(store: Filled) -> load.Job:
    def job() -> tuple[bytes, Callable[[bytes], object]]:
        before = random.randint(51, store.count)
        wanted = [f"main:{number}" for number in range(before - 50, before)]
        return store.get(f"/v1/history?project=main&before=main:{before}"), lambda body: expect(
            [message["messageRef"] for message in _json(body)["messages"]], wanted, "the page"
        )

    return job


def _get_task(store: Filled) -> load.Job:
    def job() -> tuple[bytes, Callable[[bytes], object]]:
        wanted = fill.task_id(random.randint(2, store.count))

        def check(body: bytes) -> None:
            task = answers.decoded(body, answers.Got).result
            expect(task.id, wanted, "the task's id")
            answers.check_echo(task, TEXT)

        return load.request(store.endpoint, load.rpc("GetTask", {"id": wanted})), check

    return job


def _list_tasks(store: Filled) -> load.Job:
    def check(body: bytes) -> None:
        page = _json(body)["result"]
        expect((len(page["tasks"]), page["totalSize"]), (50, store.count), "the page and its total")

    return lambda: (load.request(store.endpoint, load.rpc("ListTasks", {"pageSize": 50})), check)


def _snapshot(store: Filled) -> load.Job:
    def check(body: bytes) -> None:
        page = _json(body)
        expect((len(page["tasks"]), page["taskTotal"]), (50, store.count), "the page and its total")

    return lambda: (store.get("/a2a/api"), check)


def _page(name: str) -> Callable[[Filled], load.Job]:
    def check(body: bytes) -> None:
        expect(PAGES[name].encode() in body, True, f"that the {name} page shows {PAGES[name]!r}")

    return lambda store: lambda: (store.get(f"/panel/{name}"), check)


_JOBS: dict[str, Callable[[Filled], load.Job]] = {
    "history page": _history,
    "GetTask": _get_task,
    "ListTasks": _list_tasks,
    "control snapshot": _snapshot,
    **{f"panel: {name}": _page(name) for name in PAGES},
    "SendMessage": lambda store: load.echo(store.endpoint),  # last, since it changes the totals
}


def _mesh_send(store: Filled, seconds: float) -> Sample:
    with Hub(store.hub.url) as client, client.join("main", "ann") as ann, client.join("main", "bob") as bob:

        def send() -> None:
            expect(
                (ann.send("bob", TEXT).wait(), bob.receive().text), ({"bob": "delivered"}, TEXT), "the send"
            )

        return Sample.latency(repeat(send, seconds))


def _throughput(store: Filled) -> Sample:
    return load.echoes([store.endpoint], 32, PANEL_SECONDS)


def _with_panel(store: Filled) -> Sample:
    """A round is as long as the panel's interval, so it has one refresh."""

    def refresh() -> None:
        time.sleep(PANEL_SECONDS / 2)
        request, check = _page("activity")(store)()
        with load.Connection(store.hub.url) as connection:
            check(connection.send(request).finish())

    with ThreadPoolExecutor(1) as pool:
        refreshed = pool.submit(refresh)
        sample = _throughput(store)
    refreshed.result()
    return sample


def _growth(plan: Plan) -> Table:
    step, rows = plan.size(10_000, 500), []
    with servers.new_hub(plan) as hub:
        roles = machine.roles(hub.process.pid)
        for done in range(step, 6 * step, step):
            load.echoes([f"{hub.url}/a2a/bench"], 32, load.PATIENCE_SECONDS, step)
            rows.append((done, machine.rss_mb(roles["hub"].pid), machine.rss_mb(roles["worker"].pid)))
    return Table(
        "Memory as tasks finish, each in a new context:", ("finished", "hub RSS MB", "worker RSS MB"), rows
    )
