"""What passes between hubs and may be lost: wake-ups and rate counters."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable

WINDOW_SECONDS = 60.0


class Bus:
    """A lone hub's bus: it has nobody to wake, and counts requests in memory."""

    shared = False

    def __init__(self) -> None:
        self._requests: OrderedDict[str, deque[float]] = OrderedDict()

    def listen(self, wake: Callable[[], None]) -> None:
        """Calls `wake` whenever another hub may have committed. It is never more than a second late."""

    def announce(self) -> None:
        """Tells the other hubs that this one has committed. It neither waits nor fails."""

    def admit(self, caller: str, limit: int) -> float:
        """Counts a request in a sliding window. Gives 0, or the seconds until there is room for it."""
        now = time.monotonic()
        while self._requests and next(iter(self._requests.values()))[-1] <= now - WINDOW_SECONDS:
            self._requests.popitem(last=False)
        times = self._requests.setdefault(caller, deque())
        while times and times[0] <= now - WINDOW_SECONDS:
            times.popleft()
        if len(times) >= limit:
            return times[0] + WINDOW_SECONDS - now
        times.append(now)
        self._requests.move_to_end(caller)
        return 0.0
