"""Actions on inbounds."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET, UnsetType

from meshgate.control.actions.base import Action, Answer, ById, Context, Line, Name, Text
from meshgate.errors import Conflict
from meshgate.gateway.access.admission import Call
from meshgate.gateway.access.principal import ADMIN, Origin, Principal
from meshgate.gateway.catalog import credentials, inbounds
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a
from meshgate.wire.text import new_id


class _InboundFields(Action, kw_only=True):
    description: Text | UnsetType = UNSET
    version: Line | UnsetType = UNSET
    preset: Line | UnsetType = UNSET
    endpoint_path: Line | UnsetType = UNSET
    auth_token_env: Line | UnsetType = UNSET
    public: bool | UnsetType = UNSET
    trace: bool | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    token: str = ""  # set in the same write, so that the inbound is never open without it
    default: bool = False

    def save(self, context: Context, change: Callable[..., Any]) -> str:
        fields = self.given(endpoint_path="path", auth_token_env="token_name", token="", default="")
        token = credentials.check_token(self.token)

        def write(tx: Tx) -> Any:
            inbound = change(tx, **fields)
            if self.default:
                inbounds.make_default(tx, inbound.id)
            return inbounds.set_token(tx, inbound.id, token) if token else inbound

        return str(context.write(write, ", ".join(fields)).id)


class CreateInbound(_InboundFields, kw_only=True):
    name: Name

    def run(self, context: Context) -> Answer:
        made = self.save(context, inbounds.create)
        return {"message": f"Created the inbound {made}.", "id": made}


class UpdateInbound(_InboundFields, kw_only=True):
    id: Line
    name: Name | UnsetType = UNSET

    def run(self, context: Context) -> Answer:
        self.save(context, lambda tx, **fields: inbounds.update(tx, self.id, **fields))
        return {"message": f"Updated the inbound {self.id}.", "id": self.id}


class SwitchInbound(ById):
    def run(self, context: Context) -> Answer:
        on = context.kind.endswith(".enable")
        context.write(lambda tx: inbounds.update(tx, self.id, enabled=on))
        return {"message": f"{'Enabled' if on else 'Disabled'} the inbound {self.id}.", "id": self.id}


class RemoveInbound(ById):
    def run(self, context: Context) -> Answer:
        context.write(lambda tx: inbounds.remove(tx, self.id))
        return {"message": f"Removed the inbound {self.id}. Its tasks are kept.", "id": self.id}


class SetInboundToken(ById):
    token: str

    def run(self, context: Context) -> Answer:
        inbound = context.write(lambda tx: inbounds.set_token(tx, self.id, self.token))
        return {
            "message": f"{'Set' if inbound.token_name else 'Cleared'} the token of {self.id}.",
            "id": self.id,
        }


class SendTest(ById):
    text: str
    context_id: a2a.Id = ""
    skill: Line = ""

    def request(self, context: Context) -> tuple[Call, a2a.SendMessageRequest]:
        inbound = inbounds.need(context.core.store.live, self.id)
        if not inbound.enabled:
            raise Conflict(f"The inbound {self.id} is disabled. Enable it first.")
        context.write(lambda _: inbound)
        metadata = {"skill": self.skill} if self.skill else None
        message = a2a.Message(
            new_id(), "ROLE_USER", [a2a.Part(self.text)], self.context_id, metadata=metadata
        )
        admin = Principal(Origin(context.source, "", "", True, False, context.base_url), ADMIN, id=ADMIN)
        return Call(inbound, admin, ADMIN, trace=inbound.trace), a2a.SendMessageRequest(message)

    def run(self, context: Context) -> Answer:
        task = context.core.gateway.operations.run_turn(*self.request(context))
        return {"message": f"The task is {task.status.state}.", "id": task.id, "task": task}
