"""Who may use which surface. Every refusal says what would be accepted."""

import hmac
from typing import TYPE_CHECKING

from meshgate.errors import Forbidden, Refused, Unauthorized
from meshgate.gateway.access import setup
from meshgate.gateway.access.principal import (
    ADMIN,
    INBOUND_TOKEN,
    STRANGERS,
    TRUSTED,
    USER,
    Origin,
    Principal,
)
from meshgate.gateway.access.rates import Rates
from meshgate.gateway.catalog import credentials
from meshgate.gateway.stats import Stats
from meshgate.mesh import tied_names
from meshgate.settings import Settings
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, PresetRow, Token
from meshgate.wire.text import iso, now_us

if TYPE_CHECKING:
    from meshgate.gateway.access.issuer import Issuer

_SCOPES = ("worker", "tools", "metrics", "answer")
_UNKNOWN = "The token is not one that this hub knows; it may have been revoked."
_ONLY_ANSWERS = "This token can only answer questions"


class Access:
    """Finds who a credential belongs to, and decides what a caller may use."""

    def __init__(self, live: Memory, admin_token: str, settings: Settings, bus: Bus, stats: Stats) -> None:
        setup.check(settings)
        self.live, self.settings, self._stats = live, settings, stats
        self.rates = Rates(bus, settings.requests_per_minute)
        self._admin_digest = credentials.digest(admin_token)
        self._issuer_digest = credentials.digest(settings.oidc_issuer)[:16]
        self._issuer: Issuer | None = None
        if settings.oidc_issuer:
            from meshgate.gateway.access import issuer

            self._issuer = issuer.Issuer(settings)

    def identify(self, origin: Origin, secret: str) -> Principal:
        """`secret` is the bearer token that was sent, if any."""
        if not secret:
            return Principal(origin, origin.source)
        digest = credentials.digest(secret)
        if self._issuer is None or secret.count(".") != 2:
            return self._holder(origin, digest)
        user = self._issuer.user(secret, digest)
        if isinstance(user, str):
            return Principal(origin, origin.source, digest, refusal=f"The JWT is refused: {user}.")
        who = USER + user.subject
        return Principal(
            origin, user.name, digest, who, (), (), (), user.groups, user.claims, self._issuer_digest
        )

    def still_valid(self, caller: Principal) -> bool:
        """Whether the token of an open socket is still valid, and has lost no project or scope."""
        now = self._holder(caller.origin, caller.digest)
        kept = {*now.projects} >= {*caller.projects} and {*now.scopes} >= {*caller.scopes}
        return not caller.id or (now.id == caller.id and kept)

    def _holder(self, origin: Origin, digest: str) -> Principal:
        token = self.live.first(Token, "digest", digest)
        if hmac.compare_digest(digest, self._admin_digest) or (token and token.admin):
            return Principal(origin, ADMIN, digest, ADMIN)
        if token is None:
            return Principal(origin, origin.source, digest)
        if token.expires and token.expires <= now_us():
            why = f"The token expired at {iso(token.expires)}. Ask the hub's operator for a new one."
            return Principal(origin, origin.source, digest, refusal=why)
        scopes = [scope for scope in _SCOPES if getattr(token, scope)]
        return Principal(
            origin,
            token.name,
            digest,
            token.id,
            scopes,
            token.inbounds,
            token.projects,
            token.groups,
            rate=token.rpm,
        )

    def refuse(self, caller: Principal, refusal: Refused) -> Refused:
        """Records a refusal for want of a credential, and gives it back. Past the rate it raises a 429."""
        if not caller.id:
            self.rates.count_unknown(caller)
            self._stats.note("auth.failure", caller, detail=caller.refusal)
        return refusal

    def is_unknown(self, caller: Principal) -> bool:
        """Whether it is a stranger, or sent a token that neither the hub nor any of its inbounds accepts."""
        if caller.id or not caller.digest:
            return not caller.id and bool(caller.origin.distrust)
        names = (credentials.name_in_force(one) for one in self.live.all(Inbound) if one.enabled)
        expected = (credentials.expected_digest(self.live, name) or "" for name in names if name)
        return not any(hmac.compare_digest(caller.digest, one) for one in expected)

    def count(self, caller: Principal) -> None:
        """Holds a request that reaches no inbound to the caller's rate. Admission does so for the others."""
        (self.rates.count_unknown if self.is_unknown(caller) else self.rates.count)(caller)

    def check_credential(self, caller: Principal) -> None:
        """Refuses a token that the hub does not accept, even from a caller who would need none."""
        if caller.digest and not caller.id:
            raise self.refuse(caller, Unauthorized(caller.refusal or _UNKNOWN))

    def inbound_owner(self, caller: Principal, inbound: Inbound) -> str | Refused:
        """The owner of the tasks that this caller begins at this inbound, or why it may begin none."""
        if caller.is_admin:
            return ADMIN
        if name := credentials.name_in_force(inbound):
            expected = credentials.expected_digest(self.live, name)
            if expected is None:
                return Unauthorized(
                    f"This agent is closed: its token {name} is not set. Its operator must set it."
                )
            if hmac.compare_digest(caller.digest, expected):
                return INBOUND_TOKEN
        if inbound.id in caller.inbounds:
            return caller.id
        distrust = caller.origin.distrust
        if caller.digest and not caller.id and (caller.refusal or not name):
            return Unauthorized(caller.refusal or f"{_UNKNOWN} Send none, or {_token_for(inbound)}.")
        if caller.issuer:
            allow = inbound.allow
            if "*" in allow or caller.id in allow or caller.in_group(allow) or (inbound.public and not name):
                return caller.owner
            return Forbidden(
                f"This agent's `allow` has neither {caller.id} nor any of that user's groups. "
                f"Its operator can add one with `meshgate inbound update {inbound.id} --allow`."
            )
        if "answer" in caller.scopes:
            return Forbidden(f"{_ONLY_ANSWERS}. To call this agent, {_token_for(inbound)}.")
        if name:
            return Unauthorized(
                f"This agent needs `Authorization: Bearer <token>`: its own token, or {_token_for(inbound)}."
            )
        if inbound.public or not distrust:
            return caller.id or (STRANGERS if distrust else TRUSTED)
        if caller.id:
            return Unauthorized(f"This token is not for this agent: {_token_for(inbound)}.")
        return Unauthorized(
            f"The caller is not trusted, because {distrust}. Send a token: {_token_for(inbound)}."
        )

    def usable_inbounds(self, caller: Principal) -> list[Inbound]:
        """The enabled inbounds that this caller may call."""
        enabled = [one for one in self.live.all(Inbound) if one.enabled]
        usable = [one for one in enabled if isinstance(self.inbound_owner(caller, one), str)]
        if not usable:
            self.check_credential(caller)
        return usable

    def mesh(self, caller: Principal, project: str | None) -> None:
        """Refuses a caller who may not use this project; or, given None, one who may use no project."""
        self.check_credential(caller)
        if self.may_use_project(caller, project):
            return
        how = f"make one with `meshgate token create NAME --project {(project or 'PROJECT')[:64]}`"
        if caller.id:
            raise Forbidden(f"This token is not for that project: {how}.")
        why = f"The caller is not trusted, because {caller.origin.distrust}. Send a token: {how}."
        raise self.refuse(caller, Unauthorized(why))

    def member(self, caller: Principal, name: str) -> None:
        """Refuses a caller who may not join the mesh under this name, or send as it."""
        tied_names.check(self.live, name, caller.credential)

    def may_use_project(self, caller: Principal, project: str | None) -> bool:
        if "answer" in caller.scopes or caller.issuer:  # even from a trusted address
            return False
        if caller.is_admin or not caller.origin.distrust:
            return True
        allowed = set(caller.projects)
        if "worker" in caller.scopes:
            allowed.update(row.spec.project for row in self.live.all(PresetRow) if row.spec.project)
        return bool(allowed) if project is None else project in allowed

    def scoped(self, caller: Principal, scope: str) -> None:
        """Refuses a caller whose token lacks the scope: `worker`, `tools` or `metrics`."""
        if not caller.is_admin and scope not in caller.scopes:
            why = (
                f"{caller.refusal} This needs `Authorization: Bearer <token>`: the admin token, or one made "
                f"with `meshgate token create NAME --{scope}`."
            )
            raise self.refuse(caller, (Forbidden if caller.id else Unauthorized)(why.lstrip()))

    def control(self, caller: Principal, *, signed_in: bool = False) -> None:
        """Refuses a caller who may not use the control API and the panel."""
        if not caller.origin.may_control:
            raise Forbidden(
                "The hub is operated only from loopback or control_networks; through a proxy, "
                "only if that is in trusted_proxies."
            )
        if not caller.is_admin and not signed_in:
            refusal = Unauthorized(
                "This needs `Authorization: Bearer <token>`, with the token in the home's admin.token. "
                "For a browser, run `meshgate panel`."
            )
            raise self.refuse(caller, refusal) if caller.digest else refusal


def _token_for(inbound: Inbound) -> str:
    return f"make one with `meshgate token create NAME --inbound {inbound.id}`"
