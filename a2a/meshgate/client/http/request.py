"""An HTTP request, and the one deadline that spans a whole call."""

import random
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

MAX_ANSWER_BYTES = 128 << 20
NO_LIMIT = sys.maxsize
CONNECT_SECONDS = 10.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 5.0
OUTCOME_UNKNOWN = " The outcome is unknown: it may have run the request, so that was not repeated."
_LONGEST_WAIT = 86_400.0  # sockets take no infinite timeout
_SHORTEST_SECRET = 8  # a shorter one may be a part of any word


class Deadline:
    """The time that a call may take. With `per_read`, only the longest silence, as a long download needs."""

    __slots__ = ("abandoned", "at", "per_read", "seconds")

    def __init__(self, seconds: float, *, per_read: bool = False) -> None:
        if not seconds > 0:
            raise ValueError(f"A timeout is a number of seconds above zero, not {seconds!r}.")
        self.seconds, self.per_read = seconds, per_read
        self.at = time.monotonic() + seconds
        self.abandoned = False  # nobody waits for the call any more, so nothing is retried

    def left(self) -> float:
        return self.at - time.monotonic()

    def back_off(self, attempt: int, at_least: float = 0) -> bool:
        """Waits before a retry, and says whether to make it. Jitter spreads out many callers."""
        pause = max(at_least, min(FIRST_BACKOFF * 3 ** min(attempt, 9), LONGEST_BACKOFF, self.left() / 2))
        if self.abandoned or pause + FIRST_BACKOFF / 2 >= self.left():
            return False
        time.sleep(pause + random.uniform(0, min(pause, self.left() - pause) / 4))
        return not self.abandoned

    def socket_timeout(self) -> float:
        if (left := self.seconds if self.per_read else self.left()) <= 0:
            raise TimeoutError
        return min(left, _LONGEST_WAIT)

    def connect_timeout(self) -> float:
        return min(self.seconds, CONNECT_SECONDS) if self.per_read else self.socket_timeout()


class Request(NamedTuple):
    """What an `HttpCall` sends."""

    verb: str
    url: str
    headers: dict[str, str]
    body: bytes | Path | None = None  # a file is sent a piece at a time
    only_reads: bool = True  # so it may be repeated
    limit: int = MAX_ANSWER_BYTES
    auth: Any = None  # an auth object of requests
    download: bool = False  # its answer is read a piece at a time, whatever its type


def redacted(text: str, secrets: Iterable[str]) -> str:
    """A server's words without `secrets`. Servers repeat the key that they refused, and errors are logged."""
    for secret in secrets:
        text = text.replace(secret, "…") if len(secret) >= _SHORTEST_SECRET else text
    return text
