"""Kills.

`kill -9` at random moments, while members join, leave, send and retry, and tasks are sent, streamed and
answered. The first half hits only the hub process, so every task must complete at its first attempt. The
second half also hits the worker, or every process at once.
"""

import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from benchmarks.faults.trial import Finding, MixedLoad, Trial, worker_of
from tests.support.hubs import RunningHub, until


def run(trial: Trial) -> Iterator[Finding]:
    with trial.new_hub() as hub:
        yield from _phase(hub, trial.seed, [_hub] * (trial.kills // 2))
        yield from _phase(
            hub, trial.seed + 1, ([_worker, _everything, _hub] * trial.kills)[: -(-trial.kills // 2)]
        )


def _phase(hub: RunningHub, seed: int, kills: Sequence[Callable[[RunningHub], None]]) -> Iterator[Finding]:
    dice = random.Random(seed)
    outages: dict[str, list[float]] = {}
    with MixedLoad(hub, seed) as load:
        for kill in dice.sample(kills, len(kills)):
            time.sleep(dice.random() * 0.3)
            began = time.monotonic()
            kill(hub)
            load.advance(1, 1)
            outages.setdefault(kill.__name__[1:], []).append(time.monotonic() - began)
    for victim, seconds in outages.items():
        back = f"work resumed in {statistics.median(seconds):.1f} s (median), {max(seconds):.1f} s at worst"
        yield Finding(f"kills: {victim}", f"{len(seconds)}; {back}")
    yield from load.check(workers_died=set(kills) != {_hub})


def _hub(hub: RunningHub) -> None:
    hub.crash()


def _worker(hub: RunningHub) -> None:
    until(lambda: worker_of(hub), 60).kill()


def _everything(hub: RunningHub) -> None:
    hub.kill()
    hub.start()
