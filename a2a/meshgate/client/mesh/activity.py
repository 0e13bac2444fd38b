"""Who seems busy. It is worked out from what one member sees, and never crosses the wire."""

from collections.abc import Iterable
from typing import Literal

from meshgate.wire.mesh import Delivery, Incoming

WORKING_SECONDS = 180.0
CONVERSING_SECONDS = 30.0
_NEVER = float("-inf")

State = Literal["working", "conversing", "idle"]


class Activity:
    """One thread tells it what happened, with the time. Any may ask."""

    def __init__(self) -> None:
        self.handling = False  # the program is dealing with a message
        self._last = self._swept = _NEVER
        self._spoke: dict[str, float] = {}
        self._given: dict[str, float] = {}
        self._answered: set[str] = set()  # they have written to us since we last wrote to them

    def sent(self, recipients: list[str], now: float) -> None:
        self._last = now
        self._answered.difference_update(recipients)
        for name in recipients:
            self._spoke[name] = now

    def delivered(self, outcomes: list[Delivery], now: float) -> None:
        for outcome in outcomes:
            if outcome.status == "delivered" and outcome.to not in self._answered:
                self._given[outcome.to] = now
            else:
                self._given.pop(outcome.to, None)

    def received(self, frames: list[Incoming], now: float) -> None:
        self._last = now
        for name in {frame.message.sender.name for frame in frames}:
            self._spoke[name] = now
            self._given.pop(name, None)
            self._answered.add(name)

    def left(self, name: str) -> None:
        self._given.pop(name, None)

    def sweep(self, now: float) -> None:
        """Forgets, now and then, the names that have gone quiet."""
        if now - self._swept > WORKING_SECONDS:
            self._swept = now
            self._spoke = {name: at for name, at in self._spoke.items() if now - at < CONVERSING_SECONDS}
            self._answered &= self._spoke.keys()
            self._given = {name: at for name, at in self._given.items() if now - at < WORKING_SECONDS}

    def states(self, me: str, peers: Iterable[str], now: float) -> dict[str, State]:
        return {me: _state(self.handling, now - self._last)} | {
            name: _state(
                now - self._given.get(name, _NEVER) < WORKING_SECONDS, now - self._spoke.get(name, _NEVER)
            )
            for name in peers
        }


def _state(working: bool, quiet: float) -> State:
    return "working" if working else "conversing" if quiet < CONVERSING_SECONDS else "idle"
