"""Each wrong use of a durable turn fails with what to write instead."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshgate import TaskFailed, agent
from meshgate.testing import run
from tests.workflows.scenery import HOUR, PEERS, done, durable, note, pay, shout


def in_thread(function):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


def wrong() -> int:
    return "seven"


def lock() -> threading.Event:
    return note("ran")


async def forgets(turn):
    turn.sleep(HOUR)
    await turn.step(note, "ran")


async def twins(turn):
    async def branch():
        return await turn.step(asyncio.sleep, 0.01)

    await asyncio.gather(branch(), branch())


MISUSES = [
    (lambda turn: turn.step(lambda: turn.sleep(1), key="k"), "inside the step .*Move it out"),
    (lambda turn: turn.step(lambda: turn.question("?"), key="k", retries=5), "inside the step .*Move it out"),
    (lambda turn: turn.step(lambda: turn.ask("shout"), key="k"), "inside the step k.*Move it out"),
    (lambda turn: turn.step(turn.ask, "shout"), "ask cannot be a step.*Call it directly"),
    (lambda turn: turn.step(lambda: turn.step(pay, 1), key="k"), "Call the function directly"),
    (lambda turn: turn.step(lambda: 1), 'key="pay"'),
    (lambda turn: turn.step("paid"), r"Write turn.step\(pay, order\)"),
    (lambda turn: turn.step(pay, object()), "could not recognise .* key="),
    (lambda turn: turn.step(pay, 1, retries=-1), "whole number of retries"),
    (lambda turn: turn.step(pay, 1, key=7), "takes a str as its key"),
    (lambda turn: in_thread(lambda: turn.step(pay, 1)), "another thread.*key="),
    (lambda turn: turn.step(object), "cannot be stored.*Return JSON values"),
    (lambda turn: turn.step(float, "nan"), "cannot be stored"),
    (lambda turn: turn.step(pow, -10, 4299), "cannot be stored"),
    (lambda turn: turn.step(chr, 0xD800), "cannot be stored"),
    (lambda turn: turn.step(str.ljust, "", 9 << 20), "the limit is 8,"),
    (lambda turn: turn.step(wrong), "does not fit its annotation: Expected `int`"),
    (lambda turn: turn.step(lock), "declares a result that cannot be stored"),
    (lambda turn: turn.step_id, "only inside a step"),
    (lambda turn: turn.sleep("1h"), "seconds or a timedelta"),
    (lambda turn: turn.sleep(float("nan")), "seconds or a timedelta"),
    (lambda turn: turn.question("Pay?", to=[]), "who may answer"),
    (lambda turn: turn.question(""), "the text to ask"),
    (lambda turn: turn.start("shout", {"a": 1}), "Use data="),
    (lambda turn: turn.start("shout", data=object()), "cannot send that data"),
    (lambda turn: turn.ask(shout, "hi"), "names of an agent"),
    (forgets, "never awaited. Write: await turn.sleep"),
    (twins, "Two asyncio tasks.*key="),
]


@pytest.mark.parametrize(("function", "cure"), MISUSES)
def test_misuse_fails_the_task_and_says_what_to_write(function, cure):
    with pytest.raises(TaskFailed, match=cure):
        run(durable(function), peers=PEERS).check()
    assert done == []


@pytest.mark.parametrize(
    "use", [lambda turn: turn.step(pay, 1), lambda turn: turn.sleep(1), lambda turn: turn.question("?")]
)
def test_an_agent_that_is_not_durable_is_told_to_be(use):
    assert "Write @agent(durable=True)" in run(agent(use, name="plain")).status_text
