"""A request to a remote agent, and the one deadline that spans a whole call."""

import time
from typing import NamedTuple

MAX_ANSWER_BYTES = 128 << 20
_LONGEST_WAIT = 86_400.0  # sockets take no infinite timeout


class Deadline:
    __slots__ = ("at", "seconds")

    def __init__(self, seconds: float) -> None:
        if not seconds > 0:
            raise ValueError(f"A timeout is a number of seconds above zero, not {seconds!r}.")
        self.seconds = seconds
        self.at = time.monotonic() + seconds

    def left(self) -> float:
        return self.at - time.monotonic()

    def socket_timeout(self) -> float:
        if (left := self.left()) <= 0:
            raise TimeoutError
        return min(left, _LONGEST_WAIT)


class Request(NamedTuple):
    verb: str
    url: str
    headers: dict[str, str]
    body: bytes | None = None
    only_reads: bool = True  # so it may be repeated
    limit: int = MAX_ANSWER_BYTES
