"""What the hub is set up with, as the rows that operators see. All of it is read from memory."""

from typing import Any

from meshgate.control.core import Core
from meshgate.gateway.access.principal import Origin
from meshgate.gateway.catalog import cards, credentials, outbound_secrets
from meshgate.gateway.catalog import inbounds as inbound_store
from meshgate.gateway.catalog import outbounds as outbound_store
from meshgate.storage.memory import Memory
from meshgate.storage.rows import HubRow, Inbound, Outbound, Secret, Task, Token, Worker
from meshgate.storage.store import damage_report
from meshgate.wire import a2a
from meshgate.wire.text import iso
from meshgate.wire.tools import ToolSpec

View = dict[str, Any]

_OAUTH = {"tokenUrl": "token_url", "clientId": "client_id", "scope": "scope", "audience": "audience"}


def present(**fields: Any) -> View:
    """The fields that are not empty."""
    return {name: value for name, value in fields.items() if value}


def presets(core: Core) -> list[View]:
    live = core.store.live
    return [
        {"id": preset.name, "name": preset.name}
        | present(description=preset.description, isDefault=place == 0, project=preset.project)
        | {"workers": sum(bool(one.hub) and preset.name in one.slots for one in live.all(Worker))}
        for place, preset in enumerate(inbound_store.presets(live))
    ]


def card(core: Core, inbound_id: str, base_url: str) -> View:
    """Of a disabled inbound too."""
    live = core.store.live
    return cards.card_for(
        live, core.settings, inbound_store.need(live, inbound_id), Origin("", "", "", True, False, base_url)
    )


def inbound_ids(core: Core) -> list[str]:
    return [one.id for one in core.store.live.all(Inbound)]


def inbounds(core: Core, base_url: str) -> list[View]:
    live = core.store.live
    default = inbound_store.default(live)
    return [_inbound(live, one, base_url) | {"default": one is default} for one in live.all(Inbound)]


def inbound(core: Core, inbound_id: str, base_url: str) -> View:
    live = core.store.live
    found = inbound_store.need(live, inbound_id)
    return _inbound(live, found, base_url) | {"default": found is inbound_store.default(live)}


def ways_in(core: Core, inbound_id: str, base_url: str) -> View:
    """Where an inbound can be reached, beside its endpoint: `hub`, and perhaps `grpc` and `project`."""
    interfaces = card(core, inbound_id, base_url)["supportedInterfaces"]
    grpc = next((one["url"] for one in interfaces if one["protocolBinding"] == "GRPC"), "")
    preset = inbound_store.preset_of(core.store.live, inbound_store.need(core.store.live, inbound_id))
    return {"hub": base_url} | present(grpc=grpc, project=preset.project)


def _inbound(live: Memory, inbound: Inbound, base_url: str) -> View:
    preset, card_path = inbound_store.preset_of(live, inbound), inbound.path + cards.CARD_PATHS[0]
    typed = {skill.id: skill.input_schema for skill in preset.skills}
    return {
        "id": inbound.id,
        "name": inbound.name,
        "description": cards.description(inbound, preset),
        "version": inbound.version or preset.version,
        "endpointPath": inbound.path,
        "cardPath": card_path,
        "cardUrl": base_url + card_path,
        "enabled": inbound.enabled,
        "public": inbound.public,
        "trace": inbound.trace,
        "allow": inbound.allow,
        "tokenState": _token_state(live, inbound),
        "skills": [
            _skill(skill) | present(inputSchema=typed.get(skill.id))
            for skill in cards.skills(inbound, preset)
        ],
    } | present(preset=inbound.preset, authTokenEnv=credentials.name_in_force(inbound))


def outbounds(core: Core) -> list[View]:
    tools = outbound_store.tools(core.store.live)
    names = {(tool.outbound.id, tool.skill): tool.spec for tool in tools.values()}
    return [_outbound(core, one, names) for one in core.store.live.all(Outbound)]


def outbound(core: Core, outbound_id: str) -> View:
    wanted = outbound_store.need(core.store.live, outbound_id).id
    return next(one for one in outbounds(core) if one["id"] == wanted)


def failing_outbounds(core: Core) -> list[View]:
    failing = (one for one in core.store.live.all(Outbound) if _state(one) == "failed")
    return [{"id": one.id, "name": one.name, "lastError": one.last_error} for one in failing]


def _outbound(core: Core, outbound: Outbound, tools: dict[tuple[str, str], ToolSpec]) -> View:
    skills = [
        _skill(skill)
        | {"enabled": skill.id not in outbound.disabled_skills}
        | _tool(tools.get((outbound.id, skill.id)))
        for skill in outbound_store.skills(outbound)
    ]
    return {
        "id": outbound.id,
        "name": outbound.name,
        "agentCardUrl": outbound.card_url,
        "enabled": outbound.enabled,
        "timeoutMs": outbound.timeout_ms or core.settings.default_timeout_ms,
        "state": _state(outbound),
        "tokenState": _token_state(core.store.live, outbound),
        "skillCount": len(skills),
        "toolCount": len({skill["tool"] for skill in skills if "tool" in skill}),
        "skills": skills,
        "disabledSkills": outbound.disabled_skills,
        "skillOverrides": outbound.skill_overrides,
    } | present(
        preset=outbound.preset,
        project=outbound.project,
        bearerTokenEnv=outbound_secrets.token_name(outbound),
        endpoint=outbound.endpoint,
        extensions=outbound.extensions,
        verifyCard=outbound.card_keys,
        headerNames=outbound.header_names,
        oauth=outbound.oauth and {name: outbound.oauth.get(key, "") for name, key in _OAUTH.items()},
        agentVersion=outbound.card and outbound.card.version,
        lastError=outbound.last_error,
        lastCardAt=outbound.card_at and iso(outbound.card_at),
    )


def _tool(spec: ToolSpec | None) -> View:
    """`toolCut` is the length at which its description for models was cut."""
    limit = outbound_store.MAX_DESCRIPTION
    return present(tool=spec and spec.name, toolCut=spec and len(spec.description) >= limit and limit)


def _state(outbound: Outbound) -> str:
    if outbound.enabled and outbound.last_error:
        return "failed"
    return "connected" if outbound.enabled and outbound.card else "disconnected"


def _skill(skill: a2a.Skill) -> View:
    return {"id": skill.id, "name": skill.name or skill.id} | present(description=skill.description)


def _token_state(live: Memory, owner: Inbound | Outbound) -> str:
    name = (
        credentials.name_in_force(owner) if isinstance(owner, Inbound) else outbound_secrets.token_name(owner)
    )
    if not name:
        return "none"
    secret = live.get(Secret, name)
    if secret and (isinstance(owner, Inbound) or not secret.hashed):
        return "stored"
    return "environment" if credentials.presented(live, name) else "missing"


def workers(core: Core) -> list[View]:
    live = core.store.live
    return [
        {
            "id": one.id,
            "label": one.label,
            "version": one.version,
            "since": iso(one.since),
            "state": "disconnected" if not one.hub else "draining" if one.draining else "connected",
            "apart": one.apart,
            "abandoned": one.abandoned,
            "presets": [
                {"id": preset, "slots": slots, "running": len(live.group(Task, "slot", (one.id, preset)))}
                for preset, slots in one.slots.items()
            ],
        }
        for one in live.all(Worker)
    ]


def hubs(core: Core) -> list[View]:
    return [
        {"id": one.id, "label": one.label, "self": one.id == core.cluster.id}
        for one in core.store.live.all(HubRow)
    ]


def storage(core: Core) -> View:
    damage = core.store.damage
    kind = "postgresql" if core.settings.on_postgres else core.settings.storage
    return {"kind": kind} | present(fault=core.store.fault, damage=damage and damage_report(damage))


def tokens(core: Core) -> list[View]:
    return [
        {
            "name": one.name,
            "createdAt": iso(one.created),
            "inbounds": one.inbounds,
            "projects": one.projects,
            "worker": one.worker,
            "tools": one.tools,
            "metrics": one.metrics,
            "answer": one.answer,
            "groups": one.groups,
        }
        | present(rpm=one.rpm, member=one.member, expiresAt=one.expires and iso(one.expires))
        for one in sorted(core.store.live.all(Token), key=lambda token: token.name)
        if not one.admin
    ]
