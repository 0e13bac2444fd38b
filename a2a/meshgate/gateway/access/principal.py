"""Who a request comes from, whichever way it came in."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from meshgate.mesh.tied_names import TOKEN

# The owners of tasks, beside the ids of tokens and signed-in users.
ADMIN = "admin"
INBOUND_TOKEN = "token"  # all who know the inbound's own token
TRUSTED = "trusted"  # all who need no token, because of where they are
STRANGERS = "public"  # all who reach a public inbound without a token
MESH = "mesh"  # the members of a project

USER, GROUP = "user:", "group:"  # begin the name of a signed-in user, and of a group, in a list of people


class Origin(NamedTuple):
    """Where a request comes from."""

    source: str  # the best address that we have for it
    address: str  # the same, if it is surely the caller's own; else empty
    distrust: str  # why it is not trusted; empty if it is
    may_control: bool  # the admin token counts here for the control API and the panel
    foreign: bool  # a page of another site made the request
    base_url: str
    own_url: bool = False  # `base_url` is surely this hub's, and no name that the caller made up


class Principal(NamedTuple):
    """A caller, and what its credential grants."""

    origin: Origin
    name: str  # a token's name, a signed-in user's, or else an address
    digest: str = ""  # of the secret that it sent, known to us or not
    id: str = ""  # a token's id, or `user:<sub>`; empty without a credential that the hub accepts
    scopes: Collection[str] = ()  # of worker, tools, metrics and answer
    inbounds: Collection[str] = ()
    projects: Collection[str] = ()
    groups: Collection[str] = ()
    claims: Mapping[str, Any] = MappingProxyType({})  # those of a signed-in user's JWT
    issuer: str = ""  # a short digest of the URL of that JWT's issuer
    rate: int = 0  # its own limit of requests a minute; 0 leaves it to the hub's setting
    refusal: str = ""  # why its credential was not accepted, where there is more to say than "unknown"

    @property
    def is_admin(self) -> bool:
        return self.id == ADMIN

    @property
    def owner(self) -> str:
        """What its tasks and files are stored under. Another issuer's user of the same `sub` has another."""
        return f"{self.id}@{self.issuer}" if self.issuer else self.id

    @property
    def credential(self) -> str:
        """How it proved who it is, as the audit and a mesh message record it."""
        if self.is_admin or self.issuer:
            return self.id
        return TOKEN + self.name if self.id else f"address:{self.origin.source}"

    def in_group(self, entries: Collection[str]) -> bool:
        """Whether the list has `group:<name>` for one of its groups."""
        return any(GROUP + group in entries for group in self.groups)
