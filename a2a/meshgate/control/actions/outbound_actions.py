"""Actions on outbounds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, replace

from meshgate.client.a2a.signatures import CardVerifier
from meshgate.client.http.urls import origin_of
from meshgate.control.actions.base import Action, Answer, ById, Context, Line, Name, Text
from meshgate.errors import BadRequest, Conflict, RemoteError, SetupError, Unavailable
from meshgate.gateway.catalog import credentials, outbound_secrets, outbounds
from meshgate.gateway.catalog.remote_calls import RemoteSetup
from meshgate.storage.rows import Outbound, Secret
from meshgate.storage.transaction import Tx
from meshgate.wire.text import quoted

# A set-up file has these fields too.
Extensions = Annotated[list[Annotated[str, Meta(pattern=r"\A[!-+\--~]{1,2000}\Z")]], Meta(max_length=32)]
CardKeys = Annotated[str, Meta(max_length=65_536, pattern=r"\A[^\x00]*\Z")]
TimeoutMs = Annotated[int, Meta(ge=0, le=86_400_000)]

_ABOUT_CALLS = {"token_name", "endpoint", "extensions"}  # a change to these may mend a failed call
_Value = Annotated[str, Meta(max_length=8192)]


class SkillOverride(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The operator's own name and description for a remote skill."""

    name: Text = ""
    description: Text = ""


def check_card_keys(keys: str | UnsetType) -> None:
    if not keys:
        return
    try:
        CardVerifier(keys)
    except (ValueError, SetupError) as error:
        raise BadRequest(f"verifyCard: {error}", field="verifyCard") from None


class _OAuth(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    token_url: Line = ""  # empty: no OAuth
    client_id: Line = ""
    client_secret: Line = ""  # empty: the stored one
    scope: Line = ""
    audience: Line = ""

    def fields(self) -> dict[str, str]:
        if not self.token_url:
            return {}
        outbounds.check_url(self.token_url, "oauth.tokenUrl")
        if not self.client_id.strip():
            raise BadRequest("oauth.clientId: give the client's id.", field="oauth")
        return {name: value.strip() for name, value in asdict(self).items()}


class _HowToCall(Action, kw_only=True):
    token: str = ""
    headers: dict[str, _Value | None] | UnsetType = UNSET
    oauth: _OAuth | UnsetType = UNSET
    endpoint: Line | UnsetType = UNSET
    extensions: Extensions | UnsetType = UNSET
    verify_card: CardKeys | UnsetType = UNSET


class Discover(_HowToCall, kw_only=True):
    agent_card_url: Line

    def run(self, context: Context) -> Answer:
        check_card_keys(self.verify_card)
        setup = RemoteSetup(
            outbounds.check_url(self.agent_card_url),
            self.token.strip() or None,
            {name: value for name, value in (self.headers or {}).items() if value},
            self.oauth.fields() if self.oauth else {},
            *(self.endpoint or "", self.extensions or [], self.verify_card or ""),
        )
        try:
            card, endpoint = context.core.gateway.remotes.discover(setup)
        except RemoteError as error:
            raise Conflict(str(error), field="agentCardUrl") from None
        preview = {"name": card.name, "version": card.version, "description": card.description}
        preview = {key: value for key, value in preview.items() if value or key == "name"}
        access = {
            "wantsToken": bool(card.security_requirements or card.security_schemes),
            "tokenWithheld": not self.endpoint and origin_of(endpoint) != origin_of(self.agent_card_url),
        }
        return {
            "message": f"Found {quoted(card.name)}.",
            "preview": preview | {"endpoint": endpoint, "skills": card.skills} | access,
        }


class _OutboundFields(_HowToCall, kw_only=True):
    bearer_token_env: Line | UnsetType = UNSET
    preset: Line | UnsetType = UNSET
    project: Line | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    timeout_ms: TimeoutMs | UnsetType = UNSET
    disabled_skills: list[str] | UnsetType = UNSET
    skill_overrides: dict[str, SkillOverride] | UnsetType = UNSET

    def save(self, context: Context, change: Callable[..., Outbound], verb: str) -> Answer:
        check_card_keys(self.verify_card)
        renamed = {"agent_card_url": "card_url", "bearer_token_env": "token_name", "verify_card": "card_keys"}
        fields = msgspec.to_builtins(self.given(**renamed, token="", headers="", oauth=""))
        token = credentials.check_token(self.token)
        client = self.oauth.fields() if self.oauth else {}
        secret = client.pop("client_secret", "")

        def write(tx: Tx) -> Outbound:
            outbound = change(tx, **fields)
            if self.headers:
                outbound = outbound_secrets.with_headers(tx, outbound, self.headers)
            if self.oauth is not UNSET:
                outbound = outbound_secrets.with_oauth(tx, outbound, client, secret)
            if token or self.headers or self.oauth is not UNSET or fields.keys() & _ABOUT_CALLS:
                outbound = tx.put(replace(outbound, call_error=""))
            return outbounds.set_token(tx, outbound.id, token) if token else outbound

        changed = [*fields, *(name for name in ("headers", "oauth") if getattr(self, name) is not UNSET)]
        return _connect(context, context.write(write, ", ".join(changed)).id, verb)


class CreateOutbound(_OutboundFields, kw_only=True):
    name: Name
    agent_card_url: Line

    def run(self, context: Context) -> Answer:
        return self.save(context, outbounds.create, "Created")


class UpdateOutbound(_OutboundFields, kw_only=True):
    id: Line
    name: Name | UnsetType = UNSET
    agent_card_url: Line | UnsetType = UNSET

    def run(self, context: Context) -> Answer:
        live = context.core.store.live
        before = outbounds.need(live, self.id)
        if self.bearer_token_env == "" and not self.token and live.get(Secret, before.token_name):
            text = "bearerTokenEnv: emptying it would remove the stored token. To do that, clear the token."
            raise BadRequest(text, field="bearerTokenEnv")
        answer = self.save(context, lambda tx, **fields: outbounds.update(tx, self.id, **fields), "Updated")
        origins = outbound_secrets.origins(outbounds.need(live, self.id))
        if not origins <= outbound_secrets.origins(before) and outbound_secrets.has_any(before):
            answer["message"] += " It has a new origin, so its earlier credentials were removed."
        return answer


class SwitchOutbound(ById):
    def run(self, context: Context) -> Answer:
        on = context.kind.endswith(".enable")
        context.write(lambda tx: outbounds.update(tx, self.id, enabled=on))
        return _connect(context, self.id, "Enabled" if on else "Disabled")


class RefreshOutbound(ById):
    def run(self, context: Context) -> Answer:
        context.write(lambda tx: outbounds.need(tx.live, self.id))
        outbound = context.core.gateway.remotes.refresh(self.id)
        if outbound.last_error and not outbound.call_error:
            raise Conflict(outbound.last_error)
        return _answer(outbound, f"Refreshed the outbound {self.id}.")


class RemoveOutbound(ById):
    def run(self, context: Context) -> Answer:
        context.write(lambda tx: outbounds.remove(tx, self.id))
        return {"message": f"Removed the outbound {self.id}.", "id": self.id}


class SetOutboundToken(ById):
    token: str

    def run(self, context: Context) -> Answer:
        outbound = context.write(lambda tx: outbounds.set_token(tx, self.id, self.token))
        if outbound.token_name or not (variable := outbound_secrets.token_name(outbound)):
            return _connect(context, self.id, f"{'Set' if outbound.token_name else 'Cleared'} the token of")
        return _connect(context, self.id, f"The hub's variable {variable} is now the token of")


def _connect(context: Context, outbound_id: str, verb: str) -> Answer:
    outbound = outbounds.need(context.core.store.live, outbound_id)
    if outbound.enabled:
        with suppress(Unavailable):  # the change is stored, so its caller must not be told to send it again
            outbound = context.core.gateway.remotes.refresh(outbound_id)
    return _answer(outbound, f"{verb} the outbound {outbound_id}.")


def _answer(outbound: Outbound, message: str) -> Answer:
    if not (outbound.enabled and outbound.last_error):
        return {"message": message, "id": outbound.id}
    what = "Its card was read, but its last call failed" if outbound.call_error else "It did not connect"
    return {"message": f"{message} {what}: {outbound.last_error}", "id": outbound.id, "warning": True}
