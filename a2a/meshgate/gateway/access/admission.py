"""The one door to an inbound. Every way in comes through it."""

import math
from typing import NamedTuple

from meshgate.errors import RateLimited, Unauthorized
from meshgate.gateway.access.principal import STRANGERS, TRUSTED, Principal
from meshgate.gateway.access.rules import Access
from meshgate.gateway.catalog import inbounds
from meshgate.gateway.stats import Stats
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.rows import Inbound
from meshgate.wire.worker import Details

UNKNOWN_CALLERS_RATE = 120  # a minute, unless requests_per_minute is set


class Call(NamedTuple):
    """An admitted request: who calls which inbound, and how."""

    inbound: Inbound
    principal: Principal
    owner: str
    version: str = "1.0"
    trace: bool = False
    last_event_id: str = ""
    details: Details | None = None  # stored with the task that it begins
    reads_project: bool = False  # it may read the history of the agent's project

    @property
    def caller_id(self) -> str:
        """Queues are shared out by it, and agents see it as `turn.caller.id`."""
        return f"address:{self.principal.origin.source}" if self.owner in (TRUSTED, STRANGERS) else self.owner


class Admission:
    def __init__(self, access: Access, bus: Bus, stats: Stats, requests_per_minute: int | None) -> None:
        self._access, self._bus, self._stats, self._rate = access, bus, stats, requests_per_minute

    def admit(self, caller: Principal, inbound: Inbound) -> Call:
        """Checks the caller's right to this inbound, and its rate. Call it before reading a body."""
        try:
            owner = self._access.inbound_owner(caller, inbound)
        except Unauthorized:
            self._check_rate(caller.origin.source, known=False)
            self._stats.auth_failure(inbound.id, caller.origin.source)
            raise
        self._check_rate(caller.name, known=owner != STRANGERS)
        project = inbounds.preset_of(self._access.live, inbound).project
        return Call(
            inbound,
            caller,
            owner,
            reads_project=bool(project) and self._access.may_use_project(caller, project),
        )

    def _check_rate(self, name: str, *, known: bool) -> None:
        rate = (0 if known else UNKNOWN_CALLERS_RATE) if self._rate is None else self._rate
        if rate and (wait := math.ceil(self._bus.admit(name, rate))):
            why = f"This caller may make {rate} requests a minute (requests_per_minute)."
            raise RateLimited(f"{why} Try again in {wait} s.", retry_after=wait)
