"""The one door to an inbound. Every way in comes through it."""

import math
from typing import NamedTuple

from meshgate.errors import RateLimited, Unauthorized
from meshgate.gateway.access.principal import Principal
from meshgate.gateway.access.rules import Access
from meshgate.gateway.stats import Stats
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.rows import Inbound


class Call(NamedTuple):
    """An admitted request: who calls which inbound, and how."""

    inbound: Inbound
    principal: Principal
    owner: str
    version: str = "1.0"
    trace: bool = False
    last_event_id: str = ""


class Admission:
    def __init__(self, access: Access, bus: Bus, stats: Stats, requests_per_minute: int) -> None:
        self._access, self._bus, self._stats, self._rate = access, bus, stats, requests_per_minute

    def admit(self, caller: Principal, inbound: Inbound) -> Call:
        """Checks the caller's rate, then its right to this inbound. Call it before reading a body."""
        if self._rate and (wait := math.ceil(self._bus.admit(caller.name, self._rate))):
            why = f"This caller may make {self._rate} requests a minute (requests_per_minute)."
            raise RateLimited(f"{why} Try again in {wait} s.", retry_after=wait)
        try:
            return Call(inbound, caller, self._access.inbound_owner(caller, inbound))
        except Unauthorized:
            self._stats.auth_failure(inbound.id, caller.origin.source)
            raise
