"""Who may use which surface. Every refusal says what would be accepted."""

import hmac

from meshgate.errors import Forbidden, Unauthorized
from meshgate.gateway.access.principal import ADMIN, INBOUND_TOKEN, STRANGERS, TRUSTED, Origin, Principal
from meshgate.gateway.catalog import credentials
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, PresetRow, Token

_WRONG = "The token is not one that this hub knows; it may have been revoked."


class Access:
    def __init__(self, live: Memory, admin_token: str) -> None:
        self.live, self._admin_digest = live, credentials.digest(admin_token)

    def identify(self, origin: Origin, secret: str) -> Principal:
        """`secret` is the bearer token that was sent, if any."""
        return (
            self._holder(origin, credentials.digest(secret)) if secret else Principal(origin, origin.source)
        )

    def still_valid(self, caller: Principal) -> bool:
        return not caller.id or self._holder(caller.origin, caller.digest).id == caller.id

    def _holder(self, origin: Origin, digest: str) -> Principal:
        token = self.live.first(Token, "digest", digest)
        if hmac.compare_digest(digest, self._admin_digest) or (token and token.admin):
            return Principal(origin, ADMIN, digest, ADMIN)
        if token is None:
            return Principal(origin, origin.source, digest)
        scopes = [scope for scope in ("worker", "tools", "metrics") if getattr(token, scope)]
        return Principal(origin, token.name, digest, token.id, scopes, token.inbounds, token.projects)

    def inbound_owner(self, caller: Principal, inbound: Inbound) -> str:
        """The owner of the tasks that this caller begins at this inbound."""
        if caller.is_admin:
            return ADMIN
        how = f"make one with `meshgate token create NAME --inbound {inbound.id}`"
        granted, distrust = inbound.id in caller.inbounds, caller.origin.distrust
        if name := credentials.name_in_force(inbound):
            expected = credentials.expected_digest(self.live, name)
            if expected is None:
                raise Unauthorized(
                    f"This agent is closed: its token {name} is not set. Its operator must set it."
                )
            if hmac.compare_digest(caller.digest, expected):
                return INBOUND_TOKEN
            if granted:
                return caller.id
            raise Unauthorized(f"This agent needs `Authorization: Bearer <token>`: its own token, or {how}.")
        if caller.digest and not caller.id:
            raise Unauthorized(f"{_WRONG} Send none, or {how}.")
        if granted or inbound.public or not distrust:
            return caller.id or (STRANGERS if distrust else TRUSTED)
        if caller.id:
            raise Unauthorized(f"This token is not for this agent: {how}.")
        raise Unauthorized(f"The caller is not trusted, because {distrust}. Send a token: {how}.")

    def mesh(self, caller: Principal, project: str | None) -> None:
        """For one project; or, with None, for at least some."""
        if caller.digest and not caller.id:
            raise Unauthorized(_WRONG)
        if self.may_use_project(caller, project):
            return
        how = f"make one with `meshgate token create NAME --project {(project or 'PROJECT')[:64]}`"
        if caller.id:
            raise Forbidden(f"This token is not for that project: {how}.")
        raise Unauthorized(
            f"The caller is not trusted, because {caller.origin.distrust}. Send a token: {how}."
        )

    def may_use_project(self, caller: Principal, project: str | None) -> bool:
        if caller.is_admin or not caller.origin.distrust:
            return True
        allowed = set(caller.projects)
        if "worker" in caller.scopes:
            allowed.update(row.spec.project for row in self.live.all(PresetRow) if row.spec.project)
        return bool(allowed) if project is None else project in allowed

    def scoped(self, caller: Principal, scope: str) -> None:
        """For `worker`, `tools` and `metrics`."""
        if not caller.is_admin and scope not in caller.scopes:
            refusal = Forbidden if caller.id else Unauthorized
            raise refusal(
                f"This needs `Authorization: Bearer <token>`: the admin token, or one made with "
                f"`meshgate token create NAME --{scope}`."
            )

    def control(self, caller: Principal, *, signed_in: bool = False) -> None:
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
