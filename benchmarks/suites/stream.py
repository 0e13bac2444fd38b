"""Streams.

`SendStreamingMessage` to an agent that yields chunks as fast as it can, timed to the last byte. The servers
are those of the SendMessage suite. One that passes the time limit is stopped there. The delay of a chunk is
from its `yield` to the client, with 20 ms between chunks, so a chunk held back for the next would show.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator

from benchmarks import answers, load, machine, servers
from benchmarks.answers import expect
from benchmarks.report import Comparison, Goal, Result, Sample, Table
from benchmarks.rounds import US, Plan
from benchmarks.servers import Server

IN_MEMORY = ("sdk-memory", "js-memory")
GOALS = dict.fromkeys(IN_MEMORY, Goal(5, 20))


def run(plan: Plan) -> Iterator[Result]:
    few, many = plan.size((2000, 20_000), (200, 2000))
    limit = plan.size(15, 2)
    with servers.started(plan, US, *IN_MEMORY, "sdk-sqlite") as running:
        for server in running.values():
            _chunks(server, 200, load.PATIENCE_SECONDS)
        yield plan.compare("delay of a chunk", "ms", running, _delay, rounds=3)
        yield (
            short := plan.compare(
                f"{few:,} chunks", "s", running, lambda one: _chunks(one, few, limit), GOALS, rounds=3
            )
        )
        left = {name: one for name, one in running.items() if not short.samples[name][-1].cut_off}
        yield (
            long := plan.compare(
                f"{many:,} chunks", "s", left, lambda one: _chunks(one, many, limit), rounds=3
            )
        )
    yield _growth(short, long)
    with servers.started(plan, US, *IN_MEMORY) as running:
        yield Table(
            "Streams open at once, each on a task of its own that waits and then completes:",
            ("contender", "streams", "seconds to open", "memory MB", "KB each", "seconds to complete"),
            [(name, *_held_open(server, plan.size(5000, 200))) for name, server in running.items()],
        )


def _delay(server: Server) -> Sample:
    with load.call(server.url, "SendStreamingMessage", load.saying("ticks 25 0.02")) as connection:
        return load.delays(connection, 25)


def _chunks(server: Server, count: int, limit: float) -> Sample:
    with load.call(server.url, "SendStreamingMessage", load.saying(f"chunks {count}")) as connection:
        try:
            connection.finish(limit)
        except TimeoutError:
            server.kill()  # or it would work on, at the others' cost
            return Sample(limit, cut_off=True)
        took = time.monotonic() - connection.began
    texts = [text for _, text in answers.chunks(connection.pieces)]
    expect(texts, [f"{number} " for number in range(count)], "the stream")
    return server.weighed(Sample(took))


def _growth(short: Comparison, long: Comparison) -> Table:
    ended = [name for name, samples in long.samples.items() if not samples[-1].cut_off]
    return Table(
        "Ten times the chunks should take about ten times as long:",
        ("contender", "times as long"),
        [(name, long.median(name) / short.median(name)) for name in ended],
    )


def _held_open(server: Server, count: int) -> tuple[float, ...]:
    key, processes = uuid.uuid4().hex, machine.family(server.pid)
    before, began = machine.memory_mb(processes), time.monotonic()
    streams: list[load.Connection] = []
    with contextlib.ExitStack() as stack:
        while len(streams) < count:  # a hundred at a time, to stay inside every server's listen queue
            calls = (
                load.call(server.url, "SendStreamingMessage", load.saying(f"wait {key}")) for _ in range(100)
            )
            streams += map(stack.enter_context, calls)
            for stream in streams[-100:]:
                expect(
                    (bool(stream.first_event().task), stream.done), (True, False), "(has a task, has ended)"
                )
        opening, memory = time.monotonic() - began, machine.memory_mb(processes)
        with load.call(server.side_url, "SendMessage", load.saying(f"release {key}")) as release:
            release.finish()
        for stream in streams:
            stream.finish(opening + 2 * load.PATIENCE_SECONDS)
        closing = time.monotonic() - release.began
    for stream in streams:
        expect([text for _, text in answers.chunks(stream.pieces)], [f"wait {key}"], "a stream")
    return count, opening, memory, (memory - before) * 1000 / count, closing
