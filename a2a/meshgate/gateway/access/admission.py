"""The one door to an inbound. Every way in comes through it."""

from collections.abc import Collection
from typing import NamedTuple

from meshgate.errors import ExtensionSupportRequired
from meshgate.gateway.access.principal import STRANGERS, TRUSTED, Principal
from meshgate.gateway.access.rules import Access
from meshgate.gateway.catalog import inbounds
from meshgate.gateway.stats import Stats
from meshgate.storage.rows import Inbound
from meshgate.wire.a2a import TRACE_EXTENSION
from meshgate.wire.worker import Details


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
    missing_extensions: Collection[str] = ()  # the agent requires them, and the request did not name them

    @property
    def caller_id(self) -> str:
        """Queues are shared out by it, and agents see it as `turn.caller.id`."""
        if self.owner in (TRUSTED, STRANGERS):
            return f"address:{self.principal.origin.source}"
        return self.principal.id or self.owner

    @property
    def extensions(self) -> list[str]:
        """Those that the request activated. Its answer names them."""
        return [TRACE_EXTENSION] * self.trace + (self.details.extensions if self.details else [])

    def require_extensions(self) -> None:
        """Refuses a message that lacks an extension which the agent requires (A2A §3.3.4)."""
        if self.missing_extensions:
            raise ExtensionSupportRequired(
                "This agent requires an extension. A client that supports it sends the header "
                f"`A2A-Extensions: {', '.join(self.missing_extensions)}`."
            )


class Admission:
    """Lets a caller in to an inbound, or refuses it."""

    def __init__(self, access: Access, stats: Stats) -> None:
        self._access, self._stats = access, stats

    def admit(
        self,
        caller: Principal,
        inbound: Inbound,
        extensions: Collection[str] = (),
        headers: dict[str, str] | None = None,
        traceparent: str = "",
    ) -> Call:
        """Checks the caller's right to this inbound, and its rate. Call it before reading a body.

        `extensions` are those that the request asks for, and `headers` those that its agent may see.
        """
        access = self._access
        owner = access.inbound_owner(caller, inbound)
        if not isinstance(owner, str):
            access.rates.count_unknown(caller)
            self._stats.auth_failure(inbound.id, caller)
            raise owner
        (access.rates.count_unknown if owner == STRANGERS else access.rates.count)(caller)
        preset = inbounds.preset_of(access.live, inbound)
        active: list[str] = []
        missing: list[str] = []
        for declared in preset.extensions:
            if declared.uri in extensions:
                active.append(declared.uri)
            elif declared.required:
                missing.append(declared.uri)
        details = None
        if caller.groups or caller.claims or active or headers or traceparent:
            details = Details(
                list(caller.groups), dict(caller.claims), {}, active, headers or {}, traceparent
            )
        return Call(
            inbound,
            caller,
            owner,
            trace=inbound.trace and TRACE_EXTENSION in extensions,
            details=details,
            reads_project=bool(preset.project) and access.may_use_project(caller, preset.project),
            missing_extensions=missing,
        )
