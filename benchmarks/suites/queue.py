"""A backlog.

Ten callers queue tasks of 1 KB behind an agent whose slots are all taken. The hub is then killed and
started, and the agent is let go. Memory is the growth of the hub process's RSS.
The empty queue takes blocking calls of the same size, before the backlog and after it.
The settings are the defaults.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import answers, load, machine
from benchmarks.report import Result, Table, figure, under
from benchmarks.rounds import Plan
from tests.gateway.caller import Caller, new_token, read
from tests.support.hubs import RunningHub, until

CALLERS, SLOTS = 10, 32
AGENTS = """
import os
from meshgate import agent

@agent
def bench(turn):
    while os.path.exists(__file__ + ".hold") and not turn.cancelled.wait(0.05):
        pass
    return turn.text
"""


def run(plan: Plan) -> Iterator[Result]:
    each = plan.size(10_000, 200)
    with RunningHub(plan.new_folder(), AGENTS) as hub:
        url, hold = f"{hub.url}/a2a/bench", hub.folder / "agents.py.hold"
        blocking = partial(load.hammer, {url: _sending(url)}, SLOTS, plan.size(10, 0.5))
        empty = blocking().value
        hold.touch()
        before = machine.rss_mb(hub.pid)
        for _ in range(CALLERS):
            load.hammer({url: _sending(url, new_token(hub, inbounds=["bench"]))}, 32, 600, each)
        queued = _waiting(hub)
        grown = (machine.rss_mb(hub.pid) - before) * 1000 / queued
        hub.kill()
        restart = _timed(hub.start)
        reloaded = (machine.rss_mb(hub.pid) - before) * 1000 / queued
        until(lambda: read(hub, "tasks", taskState="working")["taskTotal"] == SLOTS)
        newcomer, left = Caller(hub, "bench", token=new_token(hub, inbounds=["bench"])), _waiting(hub)
        hold.unlink()
        began = time.monotonic()
        time.sleep(plan.size(1, 0.05))
        served = _timed(lambda: newcomer.send("hi"))
        while _waiting(hub):
            time.sleep(plan.size(0.5, 0.05))
        drained = left / (time.monotonic() - began)
        empty = (empty + blocking().value) / 2
    rows = [
        ("memory for each waiting task, KB", grown, under(grown, 2, " KB")),
        ("the same after a restart, KB", reloaded, under(reloaded, 2, " KB")),
        ("a restart, until it answers, s", restart, under(restart, 5, " s")),
        ("a new caller's blocking send while the backlog drains, ms", served * 1000, ""),
        ("tasks a second, with an empty queue and 32 connections", empty, ""),
        ("tasks a second, from the backlog", drained, f"{figure(drained / empty)}× that"),
    ]
    yield Table(f"With {queued:,} tasks waiting:", ("measure", "figure", "target"), rows)


def _sending(url: str, token: str = "") -> load.Job:
    """With a token it queues the task; with none it waits for the answer."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}

    def job() -> tuple[bytes, Callable[[bytes], object]]:
        text = uuid.uuid4().hex * 32
        params = load.saying(text) | {"configuration": {"returnImmediately": bool(token)}}
        request = load.request(url, load.rpc("SendMessage", params), headers)
        if token:
            return request, answers.task_in
        return request, lambda body: answers.check_echo(answers.task_in(body), text)

    return job


def _waiting(hub: RunningHub) -> int:
    return read(hub, "tasks", taskState="submitted", taskLimit=1)["taskTotal"]


def _timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began
