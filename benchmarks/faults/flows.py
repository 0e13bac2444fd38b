"""Durable flows.

`kill -9` of the hub, of the worker or of every process, at random moments, under flows that are made up of
steps, failing steps, children, sleeps and questions. Half are plain generators, and half are async and do two
things at a time. Each is followed as a stream, which is resumed after every break.
A task is given up after three deaths with no progress, so every second death waits for those that it hit.
"""

import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.faults.trial import Finding, Trial, worker_of
from tests.gateway.caller import read
from tests.support.flow_chaos import AGENTS, FlowChaos
from tests.support.hubs import RunningHub, until


def run(trial: Trial) -> Iterator[Finding]:
    dice, notes = random.Random(trial.seed), trial.folder / "notes"
    victims = dice.choices(["the hub", "the worker", "everything"], k=trial.kills)
    second_death = itertools.cycle([False, True])
    env = {"FLOW_NOTES": str(notes)}
    with RunningHub(trial.folder / "flows", AGENTS, env=env, storage=trial.storage) as hub:
        token = hub.act("token.create", name="approver", answer=True)["token"]
        with FlowChaos([hub.url], notes, token, seed=trial.seed, callers=24) as chaos:
            for victim in victims:
                chaos.advance(10)
                time.sleep(dice.random() * 0.3)
                _kill(hub, victim)
                if victim != "the hub" and next(second_death):
                    _let_go_on(hub)
        counts = chaos.check()
    yield Finding("kills", ", ".join(f"{count} × {name}" for name, count in Counter(victims).items()))
    yield Finding("flows, each completed with the right result", counts["flows"])
    yield Finding("steps, none of which ran again once it was stored", counts["steps"])
    yield Finding("runs of a step that a kill cut short", counts["ran"] - counts["steps"])
    yield Finding("children, each started once", counts["children"])
    yield Finding(
        "sleeps; questions", f"{counts['nap'] + counts['sleep']}; {counts['question'] + counts['approve']}"
    )
    yield Finding("chunks and progress reports, each streamed once and in order", 2 * counts["chunks"])


def _let_go_on(hub: RunningHub) -> None:
    """Waits until each task that is queued or running now has been seen to suspend or end."""

    def busy() -> set[str]:
        rows = read(hub, "tasks", taskState="submitted,working", taskLimit=100)["tasks"]
        asleep = ("Waiting for an", "Sleeping")
        return {row["taskId"] for row in rows if not row.get("statusText", "").startswith(asleep)}

    left = busy()
    until(lambda: not (left.intersection_update(busy()) or left), 90)


def _kill(hub: RunningHub, victim: str) -> None:
    if victim == "the hub":
        hub.crash()
    elif victim == "the worker":
        until(lambda: worker_of(hub), 60).kill()
    else:
        hub.kill()
        hub.start()
