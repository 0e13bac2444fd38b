"""Who a request comes from, whichever way it came in."""

from collections.abc import Collection
from typing import NamedTuple

# The owners of tasks, beside the ids of tokens.
ADMIN = "admin"
INBOUND_TOKEN = "token"  # all who know the inbound's own token
TRUSTED = "trusted"  # all who need no token, because of where they are
STRANGERS = "public"  # all who reach a public inbound without a token
MESH = "mesh"  # the members of a project


class Origin(NamedTuple):
    """Where a request comes from."""

    source: str  # the best address that we have for it
    address: str  # the same, if it is surely the caller's own; else empty
    distrust: str  # why it is not trusted; empty if it is
    may_control: bool  # the admin token counts here for the control API and the panel
    foreign: bool  # a page of another site made the request
    base_url: str


class Principal(NamedTuple):
    """A caller, and what its credential grants."""

    origin: Origin
    name: str  # a token's name, or else an address
    digest: str = ""  # of the secret that it sent, known to us or not
    id: str = ""  # empty without a credential that the hub knows
    scopes: Collection[str] = ()  # of worker, tools and metrics
    inbounds: Collection[str] = ()
    projects: Collection[str] = ()

    @property
    def is_admin(self) -> bool:
        return self.id == ADMIN
