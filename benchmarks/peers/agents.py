"""The agent that every server runs, here for meshgate. It acts on the first word of its message.

    chunks N      streams the numbers up to N
    ticks N GAP   streams the monotonic clock N times, GAP seconds apart
    wait KEY      echoes, once `release KEY` has come
    sleep S       echoes after S seconds

Anything else comes back as it is.
"""

import threading
import time
from collections.abc import Iterator

from meshgate import Turn, agent

gates: dict[str, threading.Event] = {}


def act(text: str) -> str | Iterator[str]:
    match text[:100].split():
        case ["chunks", count]:
            return (f"{number} " for number in range(int(count)))
        case ["ticks", count, gap]:
            return ticks(int(count), float(gap))
        case ["wait", key]:
            gates.setdefault(key, threading.Event()).wait()
        case ["release", key]:
            gates.setdefault(key, threading.Event()).set()
        case ["sleep", seconds]:
            time.sleep(float(seconds))
    return text


def ticks(count: int, gap: float) -> Iterator[str]:
    for _ in range(count):
        time.sleep(gap)
        yield f"{time.monotonic()} "


@agent(project="main")
def bench(turn: Turn) -> str | Iterator[str]:
    """Repeats what it hears."""
    return act(turn.text)


@agent
def side(turn: Turn) -> str | Iterator[str]:
    """The same, with slots of its own."""
    return act(turn.text)


@agent(durable=True)
def parent(turn: Turn) -> str:
    """Has `side` say it, as a child."""
    return turn.ask("side", turn.text).text
