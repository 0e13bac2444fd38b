"""Steps and peers for the tests of durable agents that run with no hub."""

import asyncio

from meshgate import InputRequired, Rejected, agent

HOUR = 3600
done = []  # what the steps and peers have done in this test


def durable(function):
    return agent(function, name="flow", durable=True)


def note(what):
    done.append(what)
    return f"{what}#{len(done)}"


async def note_later(what):
    await asyncio.sleep(0)
    return note(what)


def pay(amount):
    return note(f"pay {amount}")


@agent
def shout(turn):
    note(f"shout {turn.text}")
    if turn.text == "no":
        raise Rejected("I will not.")
    return turn.text.upper()


@agent(durable=True)
def slow(turn):
    turn.sleep(HOUR)
    return "at last"


@agent
def curious(turn):
    if not turn.state:
        turn.state["first"] = turn.text
        raise InputRequired("Which?")
    return f"{turn.state['first']} {turn.text}"


@agent(durable=True)
def careful(turn):
    return turn.question("Sure?").text + turn.question("Boss?", to="boss").text


PEERS = {"shout": shout, "slow": slow, "curious": curious, "careful": careful}


def fail(what):
    raise KeyError(note(what))
