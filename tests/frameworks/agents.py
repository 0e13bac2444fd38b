"""Our agents, which the frameworks call."""

from meshgate import agent

PIECES = ["Hel", "lo, wor", "ld."]
ANSWER = "".join(PIECES)


@agent
def returns(turn):
    return ANSWER


@agent
def yields(turn):
    yield from PIECES
