"""What to try next when a server refuses a message in a way that shows it did not run it."""

from typing import NamedTuple

from meshgate.errors import RemoteError
from meshgate.wire.a2a import AgentCard

# How a server says that it has no such operation.
LACKING = ("method_not_found", "version_not_supported", "not_found", "unsupported_operation")


class Manner(NamedTuple):
    """How messages are sent to one remote. It starts as the card says."""

    version: str
    streams: bool = True  # if the card allows it
    skill: str = ""  # for a message that names none


def after(refusal: RemoteError, tried: Manner, card: AgentCard, other_version: str) -> Manner | None:
    """The manner to try next, or None. `other_version` is the A2A version not yet tried, if any."""
    skills = [skill.id for skill in card.skills]
    # The dsh-a2a gateway takes a message with no skill to be for "chat", even if it has no such skill.
    wants_skill = refusal.cause in ("invalid_params", "protocol") and 'skill "chat"' in str(refusal)
    if wants_skill and skills and "chat" not in skills and not tried.skill and not is_meshgate(card):
        return tried._replace(skill=skills[0])
    if refusal.cause in LACKING and tried.streams and card.capabilities.streaming:
        return tried._replace(streams=False)
    if refusal.cause in LACKING[:-1] and other_version:
        return Manner(other_version)
    return None


def is_meshgate(card: AgentCard) -> bool:
    """Such an agent needs nothing forgiven. In particular, its progress notes are never its answer."""
    return any(extension.uri.startswith("urn:meshgate:") for extension in card.capabilities.extensions)
