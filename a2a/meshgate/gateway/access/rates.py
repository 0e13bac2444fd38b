"""The rate limit: how many requests a caller may make in a minute."""

import math

from meshgate.errors import RateLimited
from meshgate.gateway.access.principal import Principal
from meshgate.storage.cluster.bus import Bus

UNKNOWN_CALLERS_RATE = 120  # a minute, unless requests_per_minute is set


class Rates:
    """Counts requests by token or user, and else by address."""

    def __init__(self, bus: Bus, requests_per_minute: int | None) -> None:
        self._bus = bus
        self._known = requests_per_minute or 0
        self._unknown = UNKNOWN_CALLERS_RATE if requests_per_minute is None else requests_per_minute

    def count(self, caller: Principal) -> None:
        """For a caller who has a credential, or is trusted."""
        if caller.rate:
            self._count(caller.owner, caller.rate, "the token's --rpm")
        elif self._known:
            self._count(caller.owner or caller.origin.source, self._known, "requests_per_minute")

    def count_unknown(self, caller: Principal) -> None:
        """For a stranger, and for a request that is refused for its credential."""
        if self._unknown:
            self._count(caller.origin.source, self._unknown, "requests_per_minute")

    def _count(self, key: str, rate: int, setting: str) -> None:
        if wait := math.ceil(self._bus.admit(key, rate)):
            why = f"This caller may make {rate} requests a minute ({setting})."
            raise RateLimited(f"{why} Try again in {wait} s.", retry_after=wait)
