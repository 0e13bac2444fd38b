"""Everything that an operator can do. The panel, the command line and the control API all come here."""

import re
from hashlib import blake2b
from typing import Any

import msgspec

from meshgate.control.actions import (
    data,
    inbound_actions,
    operator,
    outbound_actions,
    skill_actions,
    task_actions,
    token_actions,
)
from meshgate.control.actions.base import Action, Answer, Context, DoneAlready
from meshgate.control.core import Core
from meshgate.control.setup.apply import Apply
from meshgate.errors import BadRequest
from meshgate.storage.upkeep import health
from meshgate.wire.protojson import explain


class CheckStore(Action):
    """Looks for damage, which reads a local store whole. It writes nothing."""

    def run(self, context: Context) -> Answer:
        problems = health.problems(context.core.store)
        return {"message": " ".join(problems) or "No damage was found.", "problems": problems}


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
    "outbound.skill": skill_actions.ChangeSkill,
    "outbound.remove": outbound_actions.RemoveOutbound,
    "outbound.setAuth": outbound_actions.SetOutboundToken,
    "task.answer": task_actions.AnswerTask,
    "task.cancel": task_actions.CancelTask,
    "session.cancel": task_actions.EndSession,
    "session.close": task_actions.EndSession,
    "token.create": token_actions.CreateToken,
    "token.revoke": token_actions.RevokeToken,
    "setup.apply": Apply,
    "data.check": CheckStore,
    "data.prune": data.Prune,
    **operator.ACTIONS,
}

# What msgspec says of a value, in plain words.
_PLAIN = {
    r"Expected `str` matching regex.*": "must be plain text, and not blank",
    r"Expected `str` of length <= (\d+)": r"must have at most \1 characters",
    r"Expected `\w+` <= (\S+)": r"must be at most \1",
    r"Expected `\w+` >= (\S+)": r"must be at least \1",
    r"Expected `int\b.*": "must be a whole number",
    r"Expected `str\b.*": "must be text",
    r"Expected `bool\b.*": "must be true or false",
    r"Expected `array\b.*": "must be a list",
}


def act(core: Core, body: Any, source: str, base_url: str) -> Answer:
    """Does what `{action, ...}` asks, or raises `Refused`. With a `requestId`, it does it only once."""
    kind = body.get("action") if isinstance(body, dict) else None
    if not isinstance(kind, str) or kind not in ACTIONS:
        raise BadRequest(f"action: give one of {', '.join(ACTIONS)}.", field="action")
    fields = {key: one for key, one in body.items() if key not in ("action", "requestId") and one is not None}
    if isinstance(token := fields.get("token"), str) and token.isspace():
        raise BadRequest("token: must not be only spaces.", field="token")
    try:
        action = msgspec.convert(fields, ACTIONS[kind])
    except msgspec.ValidationError as error:
        what, field = explain(error)
        for technical, plain in _PLAIN.items():
            what = re.sub(technical, plain, what)
        raise BadRequest(f"{field or kind}: {what}.", field=field) from None
    try:
        return {"ok": True} | action.run(Context(core, kind, source, base_url, _key(body)))
    except DoneAlready as done:
        lost = " Its token was shown only then. If you missed it, revoke it." * (kind == "token.create")
        return {"ok": True, "repeated": True, "message": f"{done}{lost}", "id": done.made}


def _key(body: dict[str, Any]) -> str:
    """The same `requestId` with other fields is another request."""
    if not body.get("requestId"):
        return ""
    return blake2b(msgspec.json.encode(body, order="sorted"), digest_size=16).hexdigest()
