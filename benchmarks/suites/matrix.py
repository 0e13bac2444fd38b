"""Every interface on every store.

Milliseconds for one text to reach the echo agent and come back, one at a time; the median. The long
conversation sends 10 bytes after 500 earlier turns. The last column is what is added to the second that the
agent takes. The slowest of each column is in bold.
"""

import random
import statistics
import string
from collections.abc import Iterator

import click

from benchmarks import servers
from benchmarks.answers import expect
from benchmarks.interfaces import INTERFACES, Ask, prepare
from benchmarks.report import Result, Table, figure
from benchmarks.rounds import Plan, repeat
from tests.support.hubs import RunningHub, free_port
from tests.support.servers import Postgres

SHORT = "ten bytes."
COLUMNS = ("10 B", "long conversation", "10 KB non-ASCII", "1 MiB", "4 MiB less 4 KiB", "1 s agent")

Times = dict[tuple[str, str], list[float]]


def run(plan: Plan) -> Iterator[Result]:
    texts = _texts()
    times: Times = {}
    with Postgres() as postgres:
        for name in INTERFACES:
            for store in ("sqlite", "json", "postgres"):
                click.echo(f"{name} on {store} ...", err=True)
                storage = postgres.new_database() if store == "postgres" else store
                extra = {"grpc_port": free_port()} if name == "gRPC" else {}
                with servers.new_hub(plan, storage=storage, **extra) as hub:
                    prepare(hub)
                    times[name, store] = _row(plan, hub, name, texts)
    yield _everything(times)
    yield _gaps(times)


def _texts() -> list[str]:
    """The large ones compress about as prose does."""
    dice = random.Random(1)
    words = ["".join(dice.choices(string.ascii_lowercase, k=dice.randint(2, 9))) for _ in range(20_000)]
    prose = " ".join(dice.choices(words, k=700_000))
    return ["Grüße, 世界, мир 🌍. " * 345 + "!", prose[: 2**20 - 1] + ".", prose[: 2**22 - 4097] + "."]


def _row(plan: Plan, hub: RunningHub, name: str, texts: list[str]) -> list[float]:
    calls = plan.size(5, 1)
    with INTERFACES[name](hub) as ask, INTERFACES["JSON-RPC"](hub) as quickly:
        _median_ms(ask, SHORT, 2)
        short = _median_ms(ask, SHORT, calls * 3)
        _median_ms(
            quickly if name == "command line" else ask, SHORT, plan.size(500, 20)
        )  # they share a context
        long = _median_ms(ask, SHORT, calls * 3)
        sized = [_median_ms(ask, text, calls) for text in texts]
        return [short, long, *sized, _median_ms(ask, "sleep 1", 1) - 1000]


def _median_ms(ask: Ask, text: str, calls: int) -> float:
    return statistics.median(repeat(lambda: expect(ask(text), text, "the answer"), 0, calls)) * 1000


def _everything(times: Times) -> Table:
    worst = [max(column) for column in zip(*times.values(), strict=True)]
    rows = [
        (*key, *(f"**{figure(ms)}**" if ms == most else ms for ms, most in zip(row, worst, strict=True)))
        for key, row in times.items()
    ]
    return Table("All of them:", ("interface", "store", *COLUMNS), rows)


def _gaps(times: Times) -> Table:
    best = [min(column) for column in zip(*times.values(), strict=True)]
    gaps = [
        (ms / least, *key, column, ms, least)
        for key, row in times.items()
        for column, ms, least in zip(COLUMNS, row, best, strict=True)
    ]
    widest = {gap[1]: gap for gap in sorted(gaps)}
    return Table(
        "Each interface's widest gap to the fastest way with the same input, worst first:",
        ("times as long", "interface", "store", "input", "ms", "fastest ms"),
        sorted(widest.values(), reverse=True),
    )
