"""The panel on a full store.

Two hubs on SQLite: one holds a thousand finished tasks and a thousand mesh messages, the other a million of
each. A page of one thing picks it at random. The rare caller has one task among them all. The search by
words finds nothing, so it goes as far as it may.
"""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import fill, load, servers
from benchmarks.answers import expect
from benchmarks.report import Goal, Result, Sample
from benchmarks.rounds import US, Plan
from benchmarks.suites.scale import TEXT, Filled, _filled

UNDER_TWICE = Goal(0.5)

Page = Callable[
    [int], tuple[str, str]
]  # for the number of a stored task and message: a path, and what it shows

PAGES: dict[str, Page] = {
    "mesh": lambda _: ("panel/mesh", TEXT),
    "mesh, older": lambda _: ("panel/mesh?before=main:500", "main:499"),
    "message": lambda number: (f"panel/message?ref=main:{number}", TEXT),
    "inbound": lambda _: ("panel/inbound", "/a2a/bench"),
    "inbound form": lambda _: ("panel/inbound-form?id=bench", "/a2a/bench"),
    "card": lambda _: ("panel/card?id=bench", "/a2a/bench"),
    "lines to copy": lambda _: ("panel/connect?id=bench", "/a2a/bench"),
    "console": lambda number: (f"panel/console?id=bench&task={fill.task_id(number)}", TEXT),
    "outbound": lambda _: ("panel/outbound", "Outbound"),
    "admin": lambda _: ("panel/admin", "rare"),
    "tasks": lambda _: ("panel/activity", TEXT),
    "tasks, failed": lambda _: ("panel/activity?taskState=failed", "No such tasks"),
    "tasks of an inbound": lambda _: ("panel/activity?taskServerId=bench", TEXT),
    **{
        name: lambda _, name=name: (f"panel/activity?list={name}", f'id="{name}"')
        for name in ("sessions", "callers", "queues", "workers", "schedules", "audit")
    },
    "task": lambda number: (f"panel/task?id={fill.task_id(number)}", TEXT),
    "session": lambda number: (f"panel/session?contextId=00000002{fill.task_id(number)[8:]}", TEXT),
    "search by short id": lambda number: (f"panel/task?id={number:08x}", fill.task_id(number)),
    "search by a rare caller": lambda _: ("panel/activity?taskCaller=rare", "only once"),
    "search by the usual caller": lambda _: ("panel/activity?taskCaller=127.0.0.1", TEXT),
}


def run(plan: Plan) -> Iterator[Result]:
    if not plan.chosen(US):
        return
    with contextlib.ExitStack() as stack:
        stores = {
            f"{count:,} stored": _filled(stack.enter_context(servers.new_hub(plan)), count)
            for count in (plan.size(1_000_000, 20_000), 1000)
        }
        full, small = stores
        for store in stores.values():
            token = store.hub.act("token.create", name="rare", inbounds=["bench"])["token"]
            store.hub.send("bench", "only once", headers={"Authorization": f"Bearer {token}"})
        for title, page in PAGES.items():
            yield plan.compare(
                title,
                "ms",
                stores,
                lambda store, page=page: store.latency(_job(store, page), 0.02),
                {small: UNDER_TWICE},
                subject=full,
            )
        yield plan.compare(
            f"SendMessage, {full}",
            "ms",
            {"during searches by words": _while_searching, "alone": _send},
            lambda measure: measure(stores[full]),
            subject="during searches by words",
        )


def _job(store: Filled, page: Page) -> load.Job:
    def job() -> tuple[bytes, Callable[[bytes], object]]:
        path, shown = page(random.randint(2, store.count))
        return store.get(f"/{path}"), lambda body: expect(
            shown.encode() in body, True, f"{shown!r} in {path}"
        )

    return job


def _send(store: Filled) -> Sample:
    return store.latency(load.echo(store.endpoint), 0.5)


def _while_searching(store: Filled) -> Sample:
    def search() -> None:
        while not done.is_set():
            request, check = _job(store, lambda _: ("panel/search?q=nowhere", "Look further back"))()
            with load.Connection(store.hub.url) as connection:
                check(connection.send(request).finish())

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search)
        try:
            sample = _send(store)
        finally:
            done.set()
    searching.result()
    return sample
