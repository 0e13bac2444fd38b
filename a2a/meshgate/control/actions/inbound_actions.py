"""Actions on inbounds."""

from collections.abc import Callable
from mimetypes import guess_type
from typing import Any

from msgspec import UNSET, UnsetType

from meshgate.control.actions.base import Action, Answer, ById, Context, Line, Name, Text
from meshgate.errors import BadRequest, Conflict
from meshgate.gateway.access.admission import Call
from meshgate.gateway.access.principal import ADMIN
from meshgate.gateway.catalog import credentials, inbounds
from meshgate.storage.rows import Inbound
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, content, mesh
from meshgate.wire.text import new_id


class _InboundFields(Action, kw_only=True):
    description: Text | UnsetType = UNSET
    version: Line | UnsetType = UNSET
    preset: Line | UnsetType = UNSET
    endpoint_path: Line | UnsetType = UNSET
    auth_token_env: Line | UnsetType = UNSET
    public: bool | UnsetType = UNSET
    trace: bool | UnsetType = UNSET
    allow: list[Line] | UnsetType = UNSET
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
        def update(tx: Tx, **fields: Any) -> Inbound:
            if self.auth_token_env == "" and not self.token and inbounds.need(tx.live, self.id).token_name:
                why = "authTokenEnv: that would leave it with no token. If you mean that, clear its token."
                raise Conflict(why, field="authTokenEnv")
            return inbounds.update(tx, self.id, **fields)

        self.save(context, update)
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
        if not self.token and (name := credentials.name_in_force(inbound)):
            told = f"{self.id} still needs the token in {name}. Unset that variable, and restart the hub."
            return {"message": told, "id": self.id, "warning": True}
        return {"message": f"{'Set' if self.token else 'Cleared'} the token of {self.id}.", "id": self.id}


class SendTest(ById):
    text: str | None = None
    data: Any = UNSET  # the arguments of a typed skill
    attachments: mesh.Attachments = ()
    context_id: a2a.Id = ""
    skill: Line = ""
    wait: bool = True

    def run(self, context: Context) -> Answer:
        inbound, parts = inbounds.need(context.core.store.live, self.id), self._parts()
        if not inbound.enabled:
            raise Conflict(f"The inbound {self.id} is disabled. Enable it first.")
        context.write(lambda _: inbound)
        metadata = {"skill": self.skill} if self.skill else None
        # With the request's key as its id, a message that is sent again finds its first task.
        message = a2a.Message(context.key or new_id(), "ROLE_USER", parts, self.context_id, metadata=metadata)
        request = a2a.SendMessageRequest(message, a2a.SendConfiguration(return_immediately=not self.wait))
        call = Call(inbound, context.operator, ADMIN, trace=inbound.trace)
        task = context.core.gateway.operations.run_turn(call, request)
        return {"message": f"The task is {task.status.state}.", "id": task.id, "task": task}

    def _parts(self) -> list[a2a.Part]:
        if self.text is None and self.data is UNSET:
            raise BadRequest("text: is required.", field="text")
        any_text, _ = content.pack("-", [])  # files are unpacked only together with a text
        _, files = content.unpack(any_text, self.attachments)
        return [
            *([] if self.text is None else [a2a.Part(self.text)]),
            *([] if self.data is UNSET else [a2a.Part(data=self.data)]),
            *(a2a.Part(raw=raw, filename=name, media_type=guess_type(name)[0] or "") for name, raw in files),
        ]
