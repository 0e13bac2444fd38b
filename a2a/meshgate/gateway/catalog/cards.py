"""An inbound's agent card (A2A §4.4, §8)."""

from typing import Any
from urllib.parse import urlsplit

import msgspec

from meshgate.gateway.access.principal import Origin
from meshgate.gateway.catalog import inbounds, security
from meshgate.settings import Settings
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound
from meshgate.wire import a2a, schemas, v03
from meshgate.wire.files import FILES_EXTENSION, FILES_PATH
from meshgate.wire.presets import DEFAULT_SKILL, Preset, Skill

# The last is where A2A 0.2 had the card.
CARD_PATHS = ("/agent-card.json", "/.well-known/agent-card.json", "/.well-known/agent.json")
_ANYTHING = ["text/plain", "application/json", "*/*"]


def description(inbound: Inbound, preset: Preset) -> str:
    return inbound.description or preset.description or f"The agent {inbound.name}."


def skills(inbound: Inbound, preset: Preset) -> list[a2a.Skill]:
    """With every field that the specification requires."""
    return [
        a2a.Skill(
            skill.id,
            skill.name or skill.id,
            skill.description or description(inbound, preset),
            skill.tags or [skill.id],
            skill.examples,
            _modes(schemas.input_types(preset, skill), skill.input_modes, preset.input_modes or _ANYTHING),
            _modes(schemas.output_types(preset, skill), skill.output_modes, _ANYTHING),
        )
        for skill in preset.skills or [Skill(DEFAULT_SKILL)]
    ]


def _modes(typed: list[str], own: list[str], default: list[str]) -> list[str]:
    """A skill's modes replace the card's, so a typed skill lists those too."""
    return [*typed, *(own or default)] if typed else own


def card_for(live: Memory, settings: Settings, inbound: Inbound, origin: Origin) -> dict[str, Any]:
    """The card as a caller from `origin` gets it."""
    preset = inbounds.preset_of(live, inbound)
    for_03 = "0.3" in preset.versions
    whole: dict[str, Any] = msgspec.to_builtins(
        a2a.AgentCard(
            inbound.name,
            description(inbound, preset),
            inbound.version or preset.version,
            [
                one
                for one in _interfaces(settings, inbound, origin.base_url)
                if one.protocol_version in preset.versions
            ],
            a2a.Capabilities(True, True, True, _extensions(settings, inbound, preset, origin.base_url)),
            default_input_modes=preset.input_modes or _ANYTHING,
            default_output_modes=_ANYTHING,
            skills=skills(inbound, preset),
        )
    )
    whole |= security.declared(live, settings, inbound, origin, for_03)
    if for_03:
        whole |= v03.card_fields(origin.base_url + inbound.path)
        whole["supportsAuthenticatedExtendedCard"] = True
    return whole | security.signatures(whole, settings, origin)


def _interfaces(settings: Settings, inbound: Inbound, base_url: str) -> list[a2a.Interface]:
    url = base_url + inbound.path
    found = [a2a.Interface(url, "JSONRPC", "1.0"), a2a.Interface(url, "HTTP+JSON", "1.0")]
    if settings.grpc_port:
        host = urlsplit(base_url).hostname or ""
        target = f"[{host}]:{settings.grpc_port}" if ":" in host else f"{host}:{settings.grpc_port}"
        found.append(a2a.Interface(target, "GRPC", "1.0", tenant=inbound.id))
    return [*found, a2a.Interface(url, "JSONRPC", "0.3")]


def _extensions(settings: Settings, inbound: Inbound, preset: Preset, base_url: str) -> list[a2a.Extension]:
    """The agent's own, then the hub's."""
    uploads = {"url": base_url + FILES_PATH, "maxBytes": settings.max_file_bytes}
    found = [
        *preset.extensions,
        *schemas.card_extensions(preset),
        a2a.Extension(FILES_EXTENSION, "Large files go by reference.", params=uploads),
    ]
    if inbound.trace:
        found.append(a2a.Extension(a2a.TRACE_EXTENSION, "Reports the agent's tool calls in status metadata."))
    return found
