"""Signed agent cards (A2A §8.4). It needs the extra `auth`, so import it only when used.

A signature covers a card's canonical form, and there are two of those. The specification keeps an empty
value where the field is required. The official SDKs for Python and JavaScript drop every empty value.
Both leave out the fields that A2A 1.0 does not define, such as those for 0.3.
"""

import json
import re
from typing import Any

import jwt
import rfc8785
from jwt.utils import base64url_encode

from meshgate.wire.jose import PrivateKey, PublicKey, public_keys

__all__ = ["public_keys", "sign", "verified"]

Card = dict[str, Any]

MAX_SIGNATURES = 16  # that are tried

# The messages of a card in a2a.proto, each field with its type. `!` marks a required field, `?` an optional
# one, `[]` a list and `{}` a map. A field with no type holds plain JSON.
_MESSAGES = {
    "Card": "name! description! supportedInterfaces![]Interface provider?Provider version! documentationUrl? "
    "capabilities!Capabilities securitySchemes{}Scheme securityRequirements[]Requirement "
    "defaultInputModes! defaultOutputModes! skills![]Skill iconUrl?",
    "Interface": "url! protocolBinding! tenant protocolVersion!",
    "Provider": "url! organization!",
    "Capabilities": "streaming? pushNotifications? extensions[]Extension extendedAgentCard?",
    "Extension": "uri description required params?",
    "Skill": "id! name! description! tags! examples inputModes outputModes securityRequirements[]Requirement",
    "Requirement": "schemes{}Strings",
    "Strings": "list",
    "Scheme": "apiKeySecurityScheme?ApiKey httpAuthSecurityScheme?Http oauth2SecurityScheme?OAuth "
    "openIdConnectSecurityScheme?OpenId mtlsSecurityScheme?Mtls",
    "ApiKey": "description location! name!",
    "Http": "description scheme! bearerFormat",
    "OAuth": "description flows!Flows oauth2MetadataUrl",
    "OpenId": "description openIdConnectUrl!",
    "Mtls": "description",
    "Flows": "authorizationCode?Code clientCredentials?Client implicit?Implicit password?Password "
    "deviceCode?Device",
    "Code": "authorizationUrl! tokenUrl! refreshUrl scopes! pkceRequired",
    "Client": "tokenUrl! refreshUrl scopes!",
    "Implicit": "authorizationUrl refreshUrl scopes",
    "Password": "tokenUrl refreshUrl scopes",
    "Device": "deviceAuthorizationUrl! tokenUrl! refreshUrl scopes!",
}
_FIELD = re.compile(r"(\w+)([!?]?)(\[\]|\{\}|)(\w*)")


def sign(card: Card, key: PrivateKey, key_set_url: str) -> list[dict[str, str]]:
    """The card's `signatures`: one for each canonical form, or one in all if they are the same."""
    strict = _defined(card, "Card")
    header = {"typ": "JOSE", "kid": key.jwk["kid"], "jku": key_set_url}
    signatures = []
    for payload in dict.fromkeys([_canonical(_without_empties(strict)), _canonical(strict)]):
        protected, _, signature = jwt.api_jws.encode(payload, key.key, key.jwk["alg"], header).split(".")
        signatures.append({"protected": protected, "signature": signature})
    return signatures


def verified(card: Card, keys: list[PublicKey]) -> Card | None:
    """The part of the card that one of these keys has signed, or None. Use only that part.

    A key or URL that the card itself names is never used.
    """
    whole = {name: value for name, value in card.items() if name != "signatures"}
    try:
        strict = _defined(card, "Card")
        signatures = [(one["protected"], one["signature"]) for one in card["signatures"][:MAX_SIGNATURES]]
        for covered, form in ((strict, _without_empties(strict)), (strict, strict), (whole, whole)):
            payload = base64url_encode(_canonical(form)).decode()
            if any(key.signed(f"{header}.{payload}.{mark}") for header, mark in signatures for key in keys):
                return covered
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        pass  # it is not in the shape of a signed card
    return None


def _defined(value: Card, message: str) -> Card:
    """The fields that the message defines, without those that have their default value (§8.4.1)."""
    kept = {}
    for name, presence, container, kind in _FIELD.findall(_MESSAGES[message]):
        field = value.get(name)
        if field is None or not (field or presence):
            continue
        if container == "[]":
            field = [_defined(one, kind) for one in field]
        elif container == "{}":
            field = {key: _defined(one, kind) for key, one in field.items()}
        elif kind:
            field = _defined(field, kind)
        kept[name] = field
    return kept


def _without_empties(value: Any) -> Any:
    """None, if nothing is left of it."""
    if isinstance(value, dict):
        return {
            key: kept for key, one in value.items() if (kept := _without_empties(one)) is not None
        } or None
    if isinstance(value, list):
        return [kept for one in value if (kept := _without_empties(one)) is not None] or None
    return None if value == "" else value


def _canonical(value: Any) -> bytes:
    """RFC 8785, in which every number is a double."""
    return rfc8785.dumps(json.loads(json.dumps(value), parse_int=float))
