"""An HTTP request, and the one deadline that spans a whole call."""

import time
from typing import NamedTuple

MAX_ANSWER_BYTES = 128 << 20
CONNECT_SECONDS = 10.0
OUTCOME_UNKNOWN = " The outcome is unknown: it may have run the request, so that was not repeated."
_LONGEST_WAIT = 86_400.0  # sockets take no infinite timeout


class Deadline:
    """The time that a call may take. With `per_read`, only the longest silence, as a long download needs."""

    __slots__ = ("at", "per_read", "seconds")

    def __init__(self, seconds: float, *, per_read: bool = False) -> None:
        if not seconds > 0:
            raise ValueError(f"A timeout is a number of seconds above zero, not {seconds!r}.")
        self.seconds, self.per_read = seconds, per_read
        self.at = time.monotonic() + seconds

    def left(self) -> float:
        return self.at - time.monotonic()

    def socket_timeout(self) -> float:
        if (left := self.seconds if self.per_read else self.left()) <= 0:
            raise TimeoutError
        return min(left, _LONGEST_WAIT)

    def connect_timeout(self) -> float:
        return min(self.seconds, CONNECT_SECONDS) if self.per_read else self.socket_timeout()


class Request(NamedTuple):
    verb: str
    url: str
    headers: dict[str, str]
    body: bytes | None = None
    only_reads: bool = True  # so it may be repeated
    limit: int = MAX_ANSWER_BYTES
