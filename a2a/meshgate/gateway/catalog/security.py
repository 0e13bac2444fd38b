"""What a card says of security: how to sign in, and the hub's signature on it."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meshgate.errors import SetupError
from meshgate.gateway.access.principal import Origin
from meshgate.gateway.catalog import credentials
from meshgate.settings import Settings
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, Token
from meshgate.wire.json import decode, encode

if TYPE_CHECKING:
    from meshgate.wire.jose import PrivateKey

KEY_SET_PATH = "/.well-known/jwks.json"


def configuration_url(issuer: str) -> str:
    """OpenID Connect Discovery §4.1."""
    return f"{issuer.rstrip('/')}/.well-known/openid-configuration"


def declared(
    live: Memory, settings: Settings, inbound: Inbound, origin: Origin, for_03: bool
) -> dict[str, Any]:
    """The card's security fields. Any one scheme will do. Clients send a token only where one is named."""
    forms: dict[str, tuple[str, str, dict[str, str]]] = {}  # each with its name in 1.0 and in 0.3
    with_jwts = bool(settings.oidc_issuer and inbound.allow)
    if with_jwts or _takes_tokens(live, inbound, origin):
        forms["bearer"] = "httpAuthSecurityScheme", "http", {"scheme": "Bearer"}
    if with_jwts:
        where = {"openIdConnectUrl": configuration_url(settings.oidc_issuer)}
        forms["oidc"] = "openIdConnectSecurityScheme", "openIdConnect", where
    if not forms:
        return {}
    schemes = {
        name: {key: fields} | ({"type": kind, **fields} if for_03 else {})
        for name, (key, kind, fields) in forms.items()
    }
    requirements: list[Any] = [{"schemes": {name: {"list": []}}} for name in forms]
    found = {"securitySchemes": schemes, "securityRequirements": requirements}
    return found | ({"security": [{name: []} for name in forms]} if for_03 else {})


def _takes_tokens(live: Memory, inbound: Inbound, origin: Origin) -> bool:
    if credentials.name_in_force(inbound):
        return True
    return not inbound.public and (
        bool(origin.distrust) or any(inbound.id in token.inbounds for token in live.all(Token))
    )


@functools.cache
def signing_key(path: str) -> "PrivateKey":
    """The key in the file that `card_signing_key` names."""
    from meshgate.wire import jose

    how = "Make one with: openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out card.pem"
    if "PRIVATE KEY" in path:  # and so it must not be shown
        raise SetupError("card_signing_key must be the path of the key's file, not the key itself.")
    try:
        return jose.private_key(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise SetupError(f"Cannot read the card_signing_key {path}: {error.strerror}. {how}") from None
    except ValueError as error:
        raise SetupError(f"Cannot use the card_signing_key {path}. {error} {how}") from None


def signatures(card: dict[str, Any], settings: Settings, origin: Origin) -> dict[str, Any]:
    """The field that signs a card. A caller must not get a signature on an address of its own choosing."""
    if not settings.card_signing_key or not (settings.base_url or origin.own_url):
        return {}
    return {"signatures": _signatures(encode(card), settings.card_signing_key, origin.base_url)}


@functools.lru_cache(256)
def _signatures(card: bytes, path: str, base_url: str) -> list[dict[str, str]]:
    from meshgate.wire import signing

    return signing.sign(decode(card), signing_key(path), base_url + KEY_SET_PATH)
