"""Inbounds: each publishes one preset as an A2A agent, at its own path."""

import re
import secrets
from typing import Any

from msgspec.structs import replace

from meshgate.errors import BadRequest, Conflict, NotFound
from meshgate.gateway.catalog import credentials
from meshgate.gateway.catalog.presets import member, resolve
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, PresetRow, Setting
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.presets import MEMBER_PREFIX, Preset
from meshgate.wire.text import did_you_mean, quoted

# The hub's own routes, and all below them. `/a2a` is its own too, but has inbounds below it.
RESERVED = ("/.well-known", "/a2a/api", "/api", "/healthz", "/metrics", "/panel", "/readyz", "/static", "/v1")
_PATH = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]{0,99}){1,8}")
_MCP = "/mcp/"  # the hub's own too, unless an inbound had it first
_ALLOWED = re.compile(r"\*|(user|group):[^\x00-\x1f\x7f]{1,255}")
_DEFAULT = "default_inbound"


def slug_id(name: str) -> str:
    return f"{re.sub('[^a-z0-9]+', '-', name.lower())[:40].strip('-') or 'agent'}-{secrets.token_hex(4)}"


def need(live: Memory, inbound_id: str) -> Inbound:
    inbound = live.get(Inbound, inbound_id)
    if inbound is None:
        hint = did_you_mean(inbound_id, [one.id for one in live.all(Inbound)])
        raise NotFound(f"There is no inbound {quoted(inbound_id)}.{hint}")
    return inbound


def route(live: Memory, path: str) -> tuple[Inbound, str] | None:
    """The enabled inbound that serves a path, and the rest of the path."""
    cut = 0
    while cut < len(path):
        cut = path.find("/", cut + 1)
        cut = len(path) if cut < 0 else cut
        if inbound := live.first(Inbound, "path", path[:cut]):
            return (inbound, path[cut:]) if inbound.enabled else None
    return None


def default(live: Memory) -> Inbound | None:
    """The one whose card is at the hub's own well-known address."""
    chosen = live.get(Setting, _DEFAULT)
    enabled = [one for one in live.all(Inbound) if one.enabled]
    return next(
        (one for one in enabled if chosen and one.id == chosen.value), enabled[0] if enabled else None
    )


def presets(live: Memory) -> list[Preset]:
    """Those that workers have offered, the first one first."""
    return [row.spec for row in live.all(PresetRow)]


def preset_of(live: Memory, inbound: Inbound) -> Preset:
    return resolve(live, inbound.preset)[1]


def publish(tx: Tx, preset: str) -> None:
    """Gives a newly offered agent its inbound."""
    now = tx.now()
    inbound = Inbound(preset, preset, preset, f"/a2a/{preset}", now, now)
    if tx.get(Inbound, preset) or _clash(tx.live, inbound):
        inbound = replace(inbound, id=(made := slug_id(preset)), path=f"/a2a/{made}")
    tx.put(inbound)


def touch(tx: Tx, preset: str) -> None:
    """Notes that the cards of this preset have changed."""
    for inbound in list(tx.live.all(Inbound)):
        if inbound.preset == preset:
            tx.put(replace(inbound, updated=tx.now()))


def create(tx: Tx, name: str, **fields: Any) -> Inbound:
    """`fields` are those of the row."""
    made, now, offered = slug_id(name), tx.now(), presets(tx.live)
    return _save(tx, Inbound(made, name, offered[0].name if offered else "", "", now, now), fields)


def update(tx: Tx, inbound_id: str, **fields: Any) -> Inbound:
    return _save(tx, need(tx.live, inbound_id), fields)


def set_token(tx: Tx, inbound_id: str, token: str) -> Inbound:
    inbound = need(tx.live, inbound_id)
    name = credentials.store(tx, inbound, credentials.check_token(token))
    return tx.put(replace(inbound, token_name=name, updated=tx.now()))


def make_default(tx: Tx, inbound_id: str) -> None:
    tx.put(Setting(_DEFAULT, need(tx.live, inbound_id).id))


def remove(tx: Tx, inbound_id: str) -> Inbound:
    inbound = need(tx.live, inbound_id)
    credentials.forget(tx, inbound)
    tx.delete(inbound)
    return inbound


def _save(tx: Tx, before: Inbound, fields: dict[str, Any]) -> Inbound:
    inbound = replace(before, updated=tx.now(), **fields)
    inbound = replace(
        inbound, path=inbound.path.rstrip("/") or f"/a2a/{inbound.id}", preset=inbound.preset or before.preset
    )
    if not _PATH.fullmatch(inbound.path) or fields.get("path") == "/":
        raise BadRequest("endpointPath: write a path such as /agents/helper.", field="endpointPath")
    if clash := _clash(tx.live, inbound):
        raise Conflict(
            f"endpointPath: {inbound.path} would shadow {clash}. Choose another.", field="endpointPath"
        )
    if inbound.path != before.path and f"{inbound.path}/".startswith(_MCP):
        raise Conflict(
            f"endpointPath: {inbound.path} would shadow /mcp. Choose another.", field="endpointPath"
        )
    for entry in inbound.allow:
        if not _ALLOWED.fullmatch(entry):
            raise BadRequest(
                f"allow: write user:<sub>, group:<name> or *, not {quoted(entry)}.", field="allow"
            )
    _check_preset(tx.live, inbound.preset)
    credentials.check_name(inbound.token_name, "authTokenEnv")
    if inbound.token_name != before.token_name:
        credentials.forget(tx, before)
    return tx.put(inbound)


def _clash(live: Memory, inbound: Inbound) -> str:
    mine = inbound.path + "/"
    for path in (*RESERVED, *(one.path for one in live.all(Inbound) if one.id != inbound.id)):
        if mine.startswith(path + "/") or path.startswith(mine):
            return path
    return ""


def _check_preset(live: Memory, preset: str) -> None:
    names = [one.name for one in presets(live)]
    if preset.startswith(MEMBER_PREFIX):
        project, name = member(preset)
        try:
            mesh.check_name("project name", project)
            mesh.check_name("member name", name)
        except BadRequest as error:
            raise BadRequest(f"preset: write mesh:<project>/<name>. {error}", field="preset") from None
    elif preset not in names:
        choices = ", ".join([*names[:20], f"{MEMBER_PREFIX}<project>/<name>"])
        raise BadRequest(
            f"preset: no worker has offered {quoted(preset)}. Choose from: {choices}.", field="preset"
        )
