"""Who may use which surface. Every refusal says what would be accepted."""

import hmac
from typing import NamedTuple

from meshgate.control.core import Core
from meshgate.errors import Forbidden, Unauthorized
from meshgate.gateway.catalog import credentials
from meshgate.gateway.tasks.intake import STRANGERS
from meshgate.storage.rows import Inbound, PresetRow, Token
from meshgate.web.access.origins import Environ, Origin, Origins

_ADMIN = Token("admin", "admin", "", 0, admin=True)
_WRONG = "The token is not one that this hub knows; it may have been revoked."


class Caller(NamedTuple):
    origin: Origin
    digest: str  # of the token that it sent, if it sent one
    token: Token | None  # if that is the admin's or a client's

    @property
    def name(self) -> str:
        return self.origin.source if self.token is None else "admin" if self.token.admin else self.token.name

    @property
    def is_admin(self) -> bool:
        return self.token is not None and self.token.admin


class Access:
    def __init__(self, core: Core) -> None:
        self._live = core.store.live
        self._origins = Origins(core.settings)
        self._admin_digest = credentials.digest(core.admin_token)

    def caller(self, environ: Environ) -> Caller:
        scheme, _, secret = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        if not secret or scheme.lower() != "bearer":
            return Caller(self._origins.of(environ), "", None)
        digest = credentials.digest(secret.strip())
        token = (
            _ADMIN
            if hmac.compare_digest(digest, self._admin_digest)
            else self._live.first(Token, "digest", digest)
        )
        return Caller(self._origins.of(environ), digest, token)

    def still_valid(self, token: Token) -> bool:
        return token is _ADMIN or self._live.first(Token, "digest", token.digest) is not None

    def inbound_owner(self, caller: Caller, inbound: Inbound) -> str:
        """Whose tasks these are."""
        token = caller.token
        if token and token.admin:
            return token.id
        how = f"make one with `meshgate token create NAME --inbound {inbound.id}`"
        if name := credentials.name_in_force(inbound):
            expected = credentials.expected_digest(self._live, name)
            if expected is None:
                raise Unauthorized(
                    f"This agent is closed: its token {name} is not set. Its operator must set it."
                )
            if hmac.compare_digest(caller.digest, expected):
                return "token"
            if token and inbound.id in token.inbounds:
                return token.id
            raise Unauthorized(f"This agent needs `Authorization: Bearer <token>`: its own token, or {how}.")
        if caller.digest and not token:
            raise Unauthorized(f"{_WRONG} Send none, or {how}.")
        if token and (inbound.id in token.inbounds or inbound.public or not caller.origin.distrust):
            return token.id
        if not caller.origin.distrust:
            return "trusted"
        if inbound.public:
            return STRANGERS
        if token:
            raise Unauthorized(f"This token is not for this agent: {how}.")
        raise Unauthorized(
            f"The caller is not trusted, because {caller.origin.distrust}. Send a token: {how}."
        )

    def mesh(self, caller: Caller, project: str | None) -> None:
        """For one project; or, with None, for at least some."""
        if caller.digest and not caller.token:
            raise Unauthorized(_WRONG)
        if self.may_use_project(caller, project):
            return
        how = f"make one with `meshgate token create NAME --project {(project or 'PROJECT')[:64]}`"
        if caller.token:
            raise Forbidden(f"This token is not for that project: {how}.")
        raise Unauthorized(
            f"The caller is not trusted, because {caller.origin.distrust}. Send a token: {how}."
        )

    def may_use_project(self, caller: Caller, project: str | None) -> bool:
        token = caller.token
        if caller.is_admin or not caller.origin.distrust:
            return True
        if token is None:
            return False
        of_agents = (
            [row.spec.project for row in self._live.all(PresetRow) if row.spec.project]
            if token.worker
            else []
        )
        allowed = [*token.projects, *of_agents]
        return bool(allowed) if project is None else project in allowed

    def scoped(self, caller: Caller, scope: str) -> None:
        """For `worker`, `tools` and `metrics`."""
        if not caller.is_admin and not (caller.token and getattr(caller.token, scope)):
            refusal = Forbidden if caller.token else Unauthorized
            raise refusal(
                f"This needs `Authorization: Bearer <token>`: the admin token, or one made with "
                f"`meshgate token create NAME --{scope}`."
            )

    def control(self, caller: Caller, *, signed_in: bool = False) -> None:
        """For the control API and the panel."""
        if not caller.origin.may_control:
            raise Forbidden(
                "The hub is operated only from loopback or control_networks; through a proxy, "
                "only if that is in trusted_proxies."
            )
        if not caller.is_admin and not signed_in:
            raise Unauthorized(
                "This needs `Authorization: Bearer <token>`, with the token in the home's admin.token. "
                "For a browser, run `meshgate panel`."
            )
