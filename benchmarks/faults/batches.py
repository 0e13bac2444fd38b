"""Batches.

Three callers send batches of 200 tasks to an agent with `retries=2`. Each batch meets one trouble: a deploy,
`kill -9` of the worker or of the hub, or a task that segfaults its worker whenever it runs.
"""

import random
from collections import Counter
from collections.abc import Iterator

from benchmarks.faults.trial import Finding, Trial
from tests.support.queue_chaos import AGENTS, TROUBLES, QueueChaos


def run(trial: Trial) -> Iterator[Finding]:
    troubles = list(TROUBLES) * max(trial.kills // 40, 1)
    random.Random(trial.seed).shuffle(troubles)
    with trial.new_hub(AGENTS) as hub:
        chaos = QueueChaos(hub, trial.seed)
        for trouble in troubles:
            chaos.round(trouble, 200)
        ends = chaos.check()
    yield Finding("troubles", ", ".join(f"{count} × {name}" for name, count in Counter(troubles).items()))
    yield Finding("tasks completed with the right text, of all that were no poison", ends["COMPLETED"])
    yield Finding("poison tasks, which failed", ends["FAILED"])
