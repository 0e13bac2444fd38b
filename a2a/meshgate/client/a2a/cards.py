"""Finds a remote agent's card, and picks the interface to call (A2A §8.2, §8.3.2)."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from meshgate.client.http import urls
from meshgate.client.http.request import Deadline, Request
from meshgate.errors import Refused, RemoteError
from meshgate.wire import json, protojson, v03
from meshgate.wire.a2a import AgentCard, Interface
from meshgate.wire.text import quoted

if TYPE_CHECKING:
    from meshgate.client.a2a.transport import Transport

MAX_CARD_BYTES = 1 << 20
WELL_KNOWN = "/.well-known/agent-card.json"
SPOKEN = (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"))

_HEADERS = {"Accept": "application/json", "A2A-Version": "1.0"}
# What a wrong guess at the card's place can get, the most telling first.
_MISSES = ("unauthorized", "forbidden", "not_a_card", "too_large", "redirect", "not_found", "protocol")


def find(transport: "Transport", url: str, deadline: Deadline) -> AgentCard:
    """`url` is that of a card, or of an agent whose card is below it or at its origin."""
    path = urlsplit(url).path.rstrip("/")
    misses = []
    for place in [url] if path.endswith(".json") else [urls.below(url, WELL_KNOWN), url]:
        try:
            return _read(transport, place, deadline)
        except RemoteError as error:
            if error.cause not in _MISSES:
                raise
            misses.append(error)
    if path and not path.endswith(".json"):
        with contextlib.suppress(RemoteError):
            card = _read(transport, urls.checked(WELL_KNOWN, url), deadline)
            # An origin with many agents serves one's card here, and a misspelt name must not reach that one.
            served = (urlsplit(urls.checked(one.url, url)).path for one in card.supported_interfaces)
            if any(f"{one}/".startswith(f"{path}/") for one in served):
                return card
    raise min(misses, key=lambda miss: _MISSES.index(miss.cause))


def spoken(binding: str | None, version: str | None) -> list[tuple[str, str]]:
    """The kinds of interface that we speak, narrowed to a binding and a version if those are given."""
    wanted = [one for one in SPOKEN if binding in (None, one[0]) and version in (None, one[1])]
    if not wanted:
        raise ValueError(f"binding and version must fit one of: {_listed(SPOKEN)}.")
    return wanted


def choose(card: AgentCard, url: str, wanted: list[tuple[str, str]], endpoint: str | None) -> Interface:
    """The card's first `wanted` interface, with its URL made absolute and its version as in `SPOKEN`."""
    offered = [(one.protocol_binding.upper(), _version(one)) for one in card.supported_interfaces]
    for interface, kind in zip(card.supported_interfaces, offered, strict=True):
        if kind in wanted:
            with contextlib.suppress(RemoteError):
                target = urls.checked(endpoint or interface.url, url)
                return replace(interface, url=target, protocol_binding=kind[0], protocol_version=kind[1])
    raise RemoteError(
        f"The card of {urls.shown(url)} has no usable interface: it offers {quoted(_listed(offered), 200)}. "
        f"It needs an HTTP URL for one of: {_listed(wanted)}.",
        "no_interface",
    )


def _read(transport: "Transport", url: str, deadline: Deadline) -> AgentCard:
    answer = transport.request(Request("GET", url, _HEADERS, limit=MAX_CARD_BYTES), deadline)
    answer.close()
    if answer.status != 200:
        raise answer.refusal()
    try:
        value = v03.card_in(json.decode(answer.body))
        card = protojson.parse(value, AgentCard)
    except Refused as error:
        raise _not_a_card(url, str(error).removeprefix("params: ")) from None
    if not card.supported_interfaces and "capabilities" not in value:
        raise _not_a_card(url, "It has neither interfaces nor capabilities.")
    return card


def _not_a_card(url: str, fault: str) -> RemoteError:
    text = f"What {urls.shown(url)} serves is not an agent card. {fault}"
    return RemoteError(f"{text} Give the card's URL, which usually ends in {WELL_KNOWN}.", "not_a_card")


def _version(interface: Interface) -> str:
    """Only major and minor count (§3.6). The calls that we make were the same in 0.2 as in 0.3."""
    version = ".".join(interface.protocol_version.split(".")[:2])
    return {"": "1.0", "1": "1.0", "0.2": "0.3"}.get(version, version)


def _listed(kinds: Sequence[tuple[str, str]]) -> str:
    return ", ".join(map(" ".join, kinds)) or "none"
