"""Everything that an operator can do. The panel, the command line and the control API all come here."""

from typing import Any

import msgspec

from meshgate.control.actions import (
    data,
    inbound_actions,
    operator,
    outbound_actions,
    task_actions,
    token_actions,
)
from meshgate.control.actions.base import Action, Answer, Context
from meshgate.control.core import Core
from meshgate.errors import BadRequest
from meshgate.wire.protojson import explain

ACTIONS: dict[str, type[Action]] = {
    "inbound.create": inbound_actions.CreateInbound,
    "inbound.update": inbound_actions.UpdateInbound,
    "inbound.enable": inbound_actions.SwitchInbound,
    "inbound.disable": inbound_actions.SwitchInbound,
    "inbound.remove": inbound_actions.RemoveInbound,
    "inbound.setAuth": inbound_actions.SetInboundToken,
    "inbound.sendTest": inbound_actions.SendTest,
    "inbound.close": task_actions.CloseCaller,
    "outbound.discover": outbound_actions.Discover,
    "outbound.create": outbound_actions.CreateOutbound,
    "outbound.update": outbound_actions.UpdateOutbound,
    "outbound.enable": outbound_actions.SwitchOutbound,
    "outbound.disable": outbound_actions.SwitchOutbound,
    "outbound.refresh": outbound_actions.RefreshOutbound,
    "outbound.remove": outbound_actions.RemoveOutbound,
    "outbound.setAuth": outbound_actions.SetOutboundToken,
    "task.cancel": task_actions.CancelTask,
    "session.cancel": task_actions.EndSession,
    "session.close": task_actions.EndSession,
    "token.create": token_actions.CreateToken,
    "token.revoke": token_actions.RevokeToken,
    "data.prune": data.Prune,
    **operator.ACTIONS,
}


def act(core: Core, body: Any, source: str, base_url: str) -> Answer:
    """Does what `{action, ...}` asks, or raises `Refused`."""
    kind = body.get("action") if isinstance(body, dict) else None
    if not isinstance(kind, str) or kind not in ACTIONS:
        raise BadRequest(f"action: give one of {', '.join(ACTIONS)}.", field="action")
    fields = {key: value for key, value in body.items() if key != "action" and value is not None}
    try:
        action = msgspec.convert(fields, ACTIONS[kind])
    except msgspec.ValidationError as error:
        what, field = explain(error)
        what = "must be plain text, and not blank" if "regex" in what else what
        raise BadRequest(f"{field or kind}: {what}.", field=field) from None
    return {"ok": True} | action.run(Context(core, kind, source, base_url))
