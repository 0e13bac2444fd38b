"""Finds a remote agent's card, and picks the interface to call (A2A §8.2, §8.3.2)."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from meshgate.client.a2a.leniency import cards as lenient
from meshgate.client.http import urls
from meshgate.client.http.request import Deadline, Request
from meshgate.errors import Refused, RemoteError
from meshgate.wire.a2a import AgentCard, Interface
from meshgate.wire.text import quoted

if TYPE_CHECKING:
    from meshgate.client.a2a.transport import Transport

MAX_CARD_BYTES = 1 << 20
WELL_KNOWN = "/.well-known/agent-card.json"
SPOKEN = (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3"))

_WELL_KNOWN_02 = "/.well-known/agent.json"
_HEADERS = {"Accept": "application/json", "A2A-Version": "1.0"}
# What a wrong guess at the card's place can get, the most telling first.
_MISSES = ("unauthorized", "forbidden", "not_a_card", "too_large", "redirect", "not_found", "protocol")


def find(transport: "Transport", url: str, deadline: Deadline) -> tuple[AgentCard, Any]:
    """The card, and its JSON as served. `url` is that of a card, or of an agent."""
    path = urlsplit(url).path.rstrip("/")
    if path.endswith(".json"):
        return _read(transport, url, deadline)
    misses = []
    for place in [*(urls.below(url, one) for one in (WELL_KNOWN, _WELL_KNOWN_02, "/agent-card.json")), url]:
        try:
            return _read(transport, place, deadline)
        except RemoteError as error:
            if error.cause not in _MISSES:
                raise
            misses.append(error)
    for place in (WELL_KNOWN, _WELL_KNOWN_02) if path else ():
        with contextlib.suppress(RemoteError):
            card, served = _read(transport, urls.checked(place, url), deadline)
            # An origin with many agents serves one's card here, and a misspelt name must not reach that one.
            paths = (urlsplit(urls.checked(one.url, url)).path for one in card.supported_interfaces)
            if any(f"{one}/".startswith(f"{path}/") for one in paths):
                return card, served
    raise min(misses, key=lambda miss: _MISSES.index(miss.cause))


def spoken(binding: str | None, version: str | None) -> list[tuple[str, str]]:
    """The kinds of interface that we speak, narrowed to a binding and a version if those are given."""
    wanted = [one for one in SPOKEN if binding in (None, one[0]) and version in (None, one[1])]
    if not wanted:
        raise ValueError(f"binding and version must fit one of: {_listed(SPOKEN)}.")
    return wanted


def choose(card: AgentCard, url: str, wanted: list[tuple[str, str]], endpoint: str | None) -> Interface:
    """The card's first `wanted` interface, with its URL made absolute and its version as in `SPOKEN`.

    0.3 over HTTP+JSON comes last, because its servers disagree on how a file is encoded.
    """
    offered = [
        ((one.protocol_binding, lenient.spoken_version(one.protocol_version)), one)
        for one in card.supported_interfaces
    ]
    for kind, interface in sorted(offered, key=lambda offer: offer[0] == SPOKEN[-1]):
        if kind in wanted:
            with contextlib.suppress(RemoteError):
                target = endpoint or lenient.reachable(urls.checked(interface.url, url), url)
                return replace(interface, url=target, protocol_version=kind[1])
    offers = quoted(_listed([kind for kind, _ in offered]), 200)
    raise RemoteError(
        f"The card of {urls.shown(url)} has no usable interface: it offers {offers}. "
        f"It needs an HTTP URL for one of: {_listed(wanted)}.",
        "no_interface",
    )


def _read(transport: "Transport", url: str, deadline: Deadline) -> tuple[AgentCard, Any]:
    answer = transport.request(Request("GET", url, _HEADERS, limit=MAX_CARD_BYTES), deadline)
    answer.close()
    if answer.status != 200:
        raise answer.refusal()
    try:
        return transport.parse(answer.body, lambda served: (lenient.read(served), served))
    except Refused as error:
        text = f"What {urls.shown(url)} serves is not an agent card. {error}"
        cure = f"Give the card's URL, which usually ends in {WELL_KNOWN}."
        raise RemoteError(f"{text} {cure}", "not_a_card") from None


def _listed(kinds: Sequence[tuple[str, str]]) -> str:
    return ", ".join(map(" ".join, kinds)) or "none"
