"""Actions on outbounds."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from meshgate.control.actions.base import Action, Answer, ById, Context, Line, Name, Text
from meshgate.errors import Conflict, RemoteError
from meshgate.gateway.catalog import credentials, outbounds
from meshgate.storage.transaction import Tx
from meshgate.wire.text import quoted


class Discover(Action):
    agent_card_url: Line
    token: str = ""

    def run(self, context: Context) -> Answer:
        try:
            card, endpoint = context.core.gateway.remotes.discover(
                self.agent_card_url, self.token.strip() or None
            )
        except RemoteError as error:
            raise Conflict(str(error), field="agentCardUrl") from None
        preview = {"name": card.name, "version": card.version, "description": card.description}
        preview = {key: value for key, value in preview.items() if value or key == "name"}
        return {
            "message": f"Found {quoted(card.name)}.",
            "preview": preview | {"endpoint": endpoint, "skills": card.skills},
        }


class _Override(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: Text = ""
    description: Text = ""


class _OutboundFields(Action, kw_only=True):
    bearer_token_env: Line | UnsetType = UNSET
    preset: Line | UnsetType = UNSET
    project: Line | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    timeout_ms: Annotated[int, Meta(ge=0, le=86_400_000)] | UnsetType = UNSET
    disabled_skills: list[str] | UnsetType = UNSET
    skill_overrides: dict[str, _Override] | UnsetType = UNSET
    token: str = ""

    def save(self, context: Context, change: Callable[..., Any], verb: str) -> Answer:
        fields = msgspec.to_builtins(
            self.given(agent_card_url="card_url", bearer_token_env="token_name", token="")
        )
        token = credentials.check_token(self.token)

        def write(tx: Tx) -> Any:
            outbound = change(tx, **fields)
            return outbounds.set_token(tx, outbound.id, token) if token else outbound

        return _connect(context, context.write(write, ", ".join(fields)).id, verb)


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
        return self.save(context, lambda tx, **fields: outbounds.update(tx, self.id, **fields), "Updated")


class SwitchOutbound(ById):
    def run(self, context: Context) -> Answer:
        on = context.kind.endswith(".enable")
        context.write(lambda tx: outbounds.update(tx, self.id, enabled=on))
        return _connect(context, self.id, "Enabled" if on else "Disabled")


class RefreshOutbound(ById):
    def run(self, context: Context) -> Answer:
        context.write(lambda tx: outbounds.need(tx.live, self.id))
        if fault := context.core.gateway.remotes.refresh(self.id).last_error:
            raise Conflict(fault)
        return {"message": f"Refreshed the outbound {self.id}.", "id": self.id}


class RemoveOutbound(ById):
    def run(self, context: Context) -> Answer:
        context.write(lambda tx: outbounds.remove(tx, self.id))
        return {"message": f"Removed the outbound {self.id}.", "id": self.id}


class SetOutboundToken(ById):
    token: str

    def run(self, context: Context) -> Answer:
        outbound = context.write(lambda tx: outbounds.set_token(tx, self.id, self.token))
        return _connect(context, self.id, f"{'Set' if outbound.token_name else 'Cleared'} the token of")


def _connect(context: Context, outbound_id: str, verb: str) -> Answer:
    gateway = context.core.gateway
    enabled = outbounds.need(context.core.store.live, outbound_id).enabled
    fault = gateway.remotes.refresh(outbound_id).last_error if enabled else ""
    return {
        "message": f"{verb} the outbound {outbound_id}.{fault and ' It did not connect: ' + fault}",
        "id": outbound_id,
    }
