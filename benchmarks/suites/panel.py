"""The panel on a full store.

Two hubs on SQLite: one holds a thousand finished tasks and a thousand mesh messages, the other a million of
each. A page of one thing picks it at random. The rare caller has one task among them all. The search by
words finds nothing, so it goes as far as it may, and the next begins as soon as it ends.
"""

import contextlib
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import fill, load
from benchmarks.answers import expect
from benchmarks.report import Goal, Result, Sample, Table
from benchmarks.rounds import US, Plan
from benchmarks.suites.scale import TEXT, Filled, filled_hubs

UNDER_TWICE = Goal(0.5)
NOT_DELAYED = Goal(0.8)

# For the number of a stored task and message: a path, and what it shows.
Page = Callable[[int], tuple[str, str]]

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
        full, small = stores = filled_hubs(plan, stack)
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
        yield from _beside_searches(plan, stores[full])


def _job(store: Filled, page: Page) -> load.Job:
    def job() -> tuple[bytes, Callable[[bytes], object]]:
        path, shown = page(random.randint(2, store.count))
        return store.get(f"/{path}"), lambda body: expect(
            shown.encode() in body, True, f"{shown!r} in {path}"
        )

    return job


def _beside_searches(plan: Plan, store: Filled) -> Iterator[Result]:
    """Comes last, since the tasks that it sends would be on the pages."""
    seconds, during = plan.size(1.0, 0.3), "during searches by words"
    searches = {"an idle hub": [_search(store) for _ in range(plan.size(3, 1))]}
    loads = {
        "one caller": ("ms", lambda: store.latency(load.echo(store.endpoint), seconds)),
        "32 connections": ("requests/s", lambda: load.echoes([store.endpoint], 32, seconds)),
    }
    for name, (unit, send) in loads.items():
        made = searches[name] = []
        yield plan.compare(
            f"SendMessage, {name}, {store.count:,} stored",
            unit,
            {during: partial(_while_searching, store, send, made), "alone": send},
            lambda measure: measure(),
            {"alone": NOT_DELAYED},
            subject=during,
        )
    yield Table(
        "A search by words:",
        ("beside", "the fewest tasks that one says it looked through", "the longest search, s"),
        [
            (name, min(looked for looked, _ in made), max(took for _, took in made))
            for name, made in searches.items()
        ],
    )


def _search(store: Filled) -> tuple[int, float]:
    """How many tasks it looked through, and how long it took."""
    request, check = _job(store, lambda _: ("panel/search?q=nowhere", "Look further back"))()
    with load.Connection(store.hub.url) as connection:
        check(page := connection.send(request).finish())
    [looked] = re.findall(rb"([\d,]+) tasks?, back to", page)
    return int(looked.replace(b",", b"")), time.monotonic() - connection.began


def _while_searching(store: Filled, send: Callable[[], Sample], made: list[tuple[int, float]]) -> Sample:
    """Adds the searches to `made`. The last goes on for a moment after the load has ended."""

    def search() -> None:
        while not done.is_set():
            made.append(_search(store))

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search)
        try:
            sample = send()
        finally:
            done.set()
    searching.result()
    return sample
