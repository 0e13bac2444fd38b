"""The agents of `flow_chaos`. A flow's text lists its moves, and all that it does is noted in FLOW_NOTES."""

import asyncio
import os
import time

from meshgate import agent
from meshgate.agents.runtime import worker

worker.HOLD_SECONDS = HOLD = float(os.environ.get("FLOW_HOLD") or worker.HOLD_SECONDS)


def note(*words):
    with open(os.environ["FLOW_NOTES"], "a") as notes:
        notes.write(" ".join(words) + "\n")


def work(where):
    """Gives another value each time that it runs."""
    note("ran", where, value := os.urandom(4).hex())
    time.sleep(0.01)
    return value


def got(where, value):
    note("got", where, value)
    return value


def wrong(where):
    raise ValueError(work(where))


def said(where, child):
    """A child's text is where it was started, and then the value of its own step."""
    start, value = child.text.split()
    return got(f"{where}/child", value) if start == where else f"the child of {start}"


@agent(durable=True, isolated=True)
def helper(turn):
    where, seconds = turn.text.split()
    note("child", where, turn.task_id)
    value = got(f"{where}/child", turn.step(work, f"{where}/child"))
    turn.sleep(float(seconds))
    return f"{where} {value}"


@agent(durable=True)
def plain(turn):
    for number, move in enumerate(turn.text.split()):
        where = f"{turn.task_id}/{number}"
        turn.progress(f"at {number}")
        if move == "step":
            value = got(where, turn.step(work, where))
        elif move == "fail":
            try:
                turn.step(wrong, where)
            except ValueError as error:
                value = got(where, str(error))
        elif move in ("nap", "sleep"):
            value = turn.sleep(0.05 if move == "nap" else HOLD + 0.2)
        elif move in ("ask", "wait"):
            value = said(where, turn.ask("helper", f"{where} {0 if move == 'ask' else HOLD + 0.2}"))
        elif move == "pair":
            children = {place: turn.start("helper", f"{place} 0.05") for place in (where, f"{where}b")}
            value, _ = [said(place, child.result()) for place, child in children.items()]
        else:
            value = turn.question(where, to="approver" if move == "approve" else None).text
        yield f"{number}={value};"


@agent(durable=True)
async def concurrent(turn):
    """Makes its moves two at a time."""

    async def make(number, move):
        where = f"{turn.task_id}/{number}"
        if move == "step":
            return got(where, await turn.step(work, where))
        if move == "fail":
            try:
                await turn.step(wrong, where)
            except ValueError as error:
                return got(where, str(error))
        if move in ("nap", "sleep"):
            return await turn.sleep(0.05 if move == "nap" else HOLD + 0.2)
        if move in ("ask", "wait", "pair"):
            child = turn.start("helper", f"{where} {HOLD + 0.2 if move == 'wait' else 0}")
            return said(where, await child.result())
        return (await turn.question(where, to="approver" if move == "approve" else None)).text

    moves = list(enumerate(turn.text.split()))
    for pair in (moves[at : at + 2] for at in range(0, len(moves), 2)):
        values = await asyncio.gather(*(make(*one) for one in pair))
        for (number, _), value in zip(pair, values, strict=True):
            turn.progress(f"at {number}")
            yield f"{number}={value};"
