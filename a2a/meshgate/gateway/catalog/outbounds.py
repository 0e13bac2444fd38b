"""Outbounds: remote A2A agents, as stored, and their skills as tools."""

import re
from collections import Counter
from hashlib import blake2b
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from meshgate.errors import BadRequest, Conflict, NotFound
from meshgate.gateway.catalog import credentials
from meshgate.gateway.catalog.inbounds import slug_id
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Outbound, RemoteContext
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.text import did_you_mean, quoted
from meshgate.wire.tools import ToolSpec

MAX_TOOL_NAME = 64
_PARAMETERS = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "What to ask the remote agent."},
        "taskId": {
            "type": "string",
            "description": "Only to answer a question: the id of the task that asked.",
        },
    },
    "required": ["prompt"],
    "additionalProperties": False,
}


class RemoteTool(NamedTuple):
    spec: ToolSpec
    outbound: Outbound
    skill: str


def need(live: Memory, outbound_id: str) -> Outbound:
    outbound = live.get(Outbound, outbound_id)
    if outbound is None:
        hint = did_you_mean(outbound_id, [one.id for one in live.all(Outbound)], cutoff=0.4)
        raise NotFound(f"There is no outbound {quoted(outbound_id)}.{hint}")
    return outbound


def create(tx: Tx, name: str, card_url: str, **fields: Any) -> Outbound:
    """`fields` are those of the row."""
    return tx.put(_checked(tx.live, Outbound(slug_id(name), name, card_url, tx.now(), **fields)))


def update(tx: Tx, outbound_id: str, **fields: Any) -> Outbound:
    before = need(tx.live, outbound_id)
    outbound = _checked(tx.live, replace(before, **fields))
    if outbound.card_url != before.card_url:
        outbound = replace(outbound, card=None, card_at=0, last_error="")
        tx.purge(RemoteContext, outbound=outbound.id)
    if outbound.token_name != before.token_name:
        credentials.forget(tx, before)
    return tx.put(outbound)


def set_token(tx: Tx, outbound_id: str, token: str) -> Outbound:
    outbound = need(tx.live, outbound_id)
    return tx.put(
        replace(outbound, token_name=credentials.store(tx, outbound, credentials.check_token(token)))
    )


def remove(tx: Tx, outbound_id: str) -> Outbound:
    outbound = need(tx.live, outbound_id)
    credentials.forget(tx, outbound)
    tx.delete(outbound)
    tx.purge(RemoteContext, outbound=outbound.id)
    return outbound


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not parts.username and url.isprintable():
            return url
    except ValueError:
        pass
    raise BadRequest(
        "agentCardUrl: give an http or https URL, with no user name in it.", field="agentCardUrl"
    )


def tools(live: Memory, preset: str | None = None) -> dict[str, RemoteTool]:
    """The tools of one preset, or all. A name depends neither on who asks nor on what is switched off."""
    found = [
        (re.sub("[^A-Za-z0-9_-]", "_", f"a2a__{outbound.name}__{skill.id}"), outbound, skill)
        for outbound in live.all(Outbound)
        for skill in ({skill.id: skill for skill in outbound.card.skills}.values() if outbound.card else ())
    ]
    uses = Counter(name[:MAX_TOOL_NAME] for name, _, _ in found)
    result = {}
    for whole, outbound, skill in found:
        name = whole[:MAX_TOOL_NAME]
        if uses[name] > 1:
            mark = blake2b(f"{outbound.id} {skill.id}".encode(), digest_size=4).hexdigest()
            name = f"{name[: MAX_TOOL_NAME - 9]}_{mark}"
        if (
            outbound.enabled
            and skill.id not in outbound.disabled_skills
            and (preset is None or outbound.preset in ("", preset))
        ):
            override = outbound.skill_overrides.get(skill.id, {})
            title = override.get("name") or skill.name or skill.id
            about = override.get("description") or skill.description
            description = f"{title}, a skill of the remote agent {outbound.name}. {about}".strip()[:1024]
            result[name] = RemoteTool(ToolSpec(name, description, _PARAMETERS), outbound, skill.id)
    return result


def _checked(live: Memory, outbound: Outbound) -> Outbound:
    check_url(outbound.card_url)
    credentials.check_name(outbound.token_name, "bearerTokenEnv")
    if outbound.project:
        for field, kind, value in (
            ("project", "project name", outbound.project),
            ("name", "member name", outbound.name),
        ):
            try:
                mesh.check_name(kind, value)  # type: ignore[arg-type]
            except BadRequest as error:
                raise BadRequest(f"{field}: {error}", field=field) from None
        place = outbound.project, outbound.name
        if any((one.project, one.name) == place and one.id != outbound.id for one in live.all(Outbound)):
            raise Conflict(f"name: another outbound is {outbound.name!r} in that project.", field="name")
    return outbound
