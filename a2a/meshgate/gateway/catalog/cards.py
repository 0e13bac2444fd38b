"""An inbound's agent card (A2A §4.4, §8)."""

from typing import Any

import msgspec

from meshgate.gateway.catalog import credentials, inbounds
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, Token
from meshgate.wire import a2a, v03
from meshgate.wire.presets import DEFAULT_SKILL, Preset, Skill

CARD_PATHS = ("/agent-card.json", "/.well-known/agent-card.json")
_ANYTHING = ["text/plain", "application/json", "*/*"]


def description(inbound: Inbound, preset: Preset) -> str:
    return inbound.description or preset.description or f"The agent {inbound.name}."


def skills(inbound: Inbound, preset: Preset) -> list[a2a.Skill]:
    """With every field that the specification requires."""
    return [
        a2a.Skill(
            *(skill.id, skill.name or skill.id, skill.description or description(inbound, preset)),
            *(skill.tags or [skill.id], skill.examples, skill.input_modes, skill.output_modes),
        )
        for skill in preset.skills or [Skill(DEFAULT_SKILL)]
    ]


def card(live: Memory, inbound: Inbound, base_url: str) -> dict[str, Any]:
    preset = inbounds.preset_of(live, inbound)
    url, secured = base_url + inbound.path, _takes_tokens(live, inbound)
    offers = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]
    trace = a2a.Extension(a2a.TRACE_EXTENSION, "Reports the agent's tool calls in status metadata.")
    whole: dict[str, Any] = msgspec.to_builtins(
        a2a.AgentCard(
            inbound.name,
            description(inbound, preset),
            inbound.version or preset.version,
            [
                a2a.Interface(url, binding, version)
                for binding, version in offers
                if version in preset.versions
            ],
            a2a.Capabilities(True, True, True, [trace] if inbound.trace else []),
            {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}} if secured else {},
            [{"schemes": {"bearer": {"list": []}}}] if secured else [],
            preset.input_modes or _ANYTHING,
            _ANYTHING,
            skills(inbound, preset),
        )
    )
    if "0.3" in preset.versions:
        whole |= v03.card_fields(url, secured) | {"supportsAuthenticatedExtendedCard": True}
    return whole


def _takes_tokens(live: Memory, inbound: Inbound) -> bool:
    """Clients send a token only where the card asks for one."""
    for_clients = not inbound.public and any(inbound.id in token.inbounds for token in live.all(Token))
    return for_clients or bool(credentials.name_in_force(inbound))
