"""Reads an agent card of any version, however loosely it is written."""

import ipaddress
from typing import Any
from urllib.parse import urlsplit

from meshgate.client.http import urls
from meshgate.errors import InvalidParams
from meshgate.wire import a2a, protojson

Object = dict[str, Any]

_BINDINGS = {"jsonrpc": "JSONRPC", "jsonrpc2.0": "JSONRPC"} | dict.fromkeys(
    ("http+json", "httpjson", "rest"), "HTTP+JSON"
)
_SCHEME_TYPES = {
    "apikey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openidconnect": "openIdConnectSecurityScheme",
    "mutualtls": "mtlsSecurityScheme",
}


def read(value: Any) -> a2a.AgentCard:
    """The card in its 1.0 form. A field that only describes the agent is dropped if it is malformed."""
    card = _camel(value)
    if not card.keys() & {"supportedInterfaces", "capabilities", "skills", "protocolVersion"}:
        raise InvalidParams("It has neither interfaces nor capabilities.")
    given = card.get("capabilities")
    capabilities = _camel(dict.fromkeys(_texts(given), True) if type(given) is list else given)
    extended = capabilities.get("extendedAgentCard") or card.get("supportsAuthenticatedExtendedCard")
    schemes, required = card.get("securitySchemes"), card.get("securityRequirements") or card.get("security")
    strict = {key: _text(card.get(key)) for key in ("name", "description", "version")} | {
        "supportedInterfaces": _interfaces(card),
        "capabilities": {
            "streaming": capabilities.get("streaming") in (True, "true"),
            "pushNotifications": capabilities.get("pushNotifications") in (True, "true"),
            "extendedAgentCard": extended in (True, "true"),
            "extensions": list(map(_extension, _objects(capabilities.get("extensions"), "uri"))),
        },
        "securitySchemes": {name: _scheme(one) for name, one in schemes.items()}
        if type(schemes) is dict
        else {},
        "securityRequirements": [_requirement(one) for one in _list(required) if type(one) is dict],
        "defaultInputModes": _texts(card.get("defaultInputModes")),
        "defaultOutputModes": _texts(card.get("defaultOutputModes")),
        "skills": [skill for one in _objects(card.get("skills"), "id") if (skill := _skill(one))["id"]],
    }
    return protojson.parse(strict, a2a.AgentCard)


def bare(word: Any) -> str:
    """A name without its letter case and separators."""
    return word.lower().replace("_", "").replace("-", "") if type(word) is str else ""


def spoken_version(version: str) -> str:
    """The version that we call it in. Minor versions of 1 only add, and our calls were the same in 0.2."""
    major, _, rest = version.lstrip("vV").partition(".")
    return (
        "1.0" if major in ("", "1") else "0.3" if (major, rest[:1]) in (("0", "2"), ("0", "3")) else version
    )


def reachable(url: str, card_url: str) -> str:
    """Servers often advertise the address that they listen on. That means the place where the card was."""
    named, found = urlsplit(url), urlsplit(card_url)
    try:
        any_address = ipaddress.ip_address(named.hostname or "").is_unspecified
    except ValueError:
        any_address = False
    own_loopback = urls.is_loopback(url) and (not urls.is_loopback(card_url) or named.port == found.port)
    behind_tls = (named.scheme, found.scheme) == ("http", "https") and named.netloc == found.netloc
    if any_address or own_loopback or behind_tls:
        return named._replace(scheme=found.scheme, netloc=found.netloc).geturl()
    return url


def _interfaces(card: Object) -> list[Object]:
    offered, version = _objects(card.get("supportedInterfaces"), "url"), _text(card.get("protocolVersion"))
    if not offered and "url" in card:
        offered = [{"url": card["url"], "transport": card.get("preferredTransport")}]
        offered += _objects(card.get("additionalInterfaces"), "url")
        version = version or "0.3"
    return [
        {
            "url": _text(one.get("url")),
            "protocolBinding": _binding(_text(one.get("protocolBinding") or one.get("transport"))),
            "protocolVersion": _text(one.get("protocolVersion")) or version,
            "tenant": _text(one.get("tenant")),
        }
        for one in offered
    ]


def _binding(name: str) -> str:
    return _BINDINGS.get(bare(name or "JSONRPC"), name)


def _skill(skill: Object) -> Object:
    texts = {key: _text(skill.get(key)) for key in ("name", "description")}
    lists = {key: _texts(skill.get(key)) for key in ("tags", "examples", "inputModes", "outputModes")}
    return texts | lists | {"id": _text(skill.get("id")) or texts["name"]}


def _extension(extension: Object) -> Object:
    texts = {key: _text(extension.get(key)) for key in ("uri", "description")}
    params = extension.get("params")
    return texts | {
        "required": extension.get("required") is True,
        "params": params if type(params) is dict else None,
    }


def _scheme(value: Any) -> Object:
    """1.0 wraps a scheme in a key that names its type. 0.3 has a field for it, as OpenAPI does."""
    scheme = _camel(value)
    if wrapper := next((key for key in _SCHEME_TYPES.values() if key in scheme), None):
        return {wrapper: _camel(scheme[wrapper])}
    kind = bare(scheme.pop("type", ""))
    if kind in ("bearer", "basic"):
        kind, scheme["scheme"] = "http", kind
    if "in" in scheme:
        scheme["location"] = scheme.pop("in")
    return {_SCHEME_TYPES[kind]: scheme} if kind in _SCHEME_TYPES else {}


def _requirement(value: Object) -> Object:
    scopes = value["schemes"] if type(value.get("schemes")) is dict else value
    lists = {name: one.get("list") if type(one) is dict else one for name, one in scopes.items()}
    return {"schemes": {name: {"list": _texts(one)} for name, one in lists.items()}}


def _camel(value: Any) -> Object:
    """An object with its keys in camelCase; or an empty one."""
    camel = {}
    for key, item in value.items() if type(value) is dict else ():
        first, *rest = key.split("_")
        camel[first + "".join(map(str.title, rest))] = item
    return camel


def _objects(value: Any, key: str) -> list[Object]:
    """A list of objects. A string among them stands for an object with nothing but `key`."""
    return [
        {key: one} if type(one) is str else _camel(one) for one in _list(value) if type(one) in (str, dict)
    ]


def _list(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _texts(value: Any) -> list[str]:
    return [one for one in _list(value) if type(one) is str]


def _text(value: Any) -> str:
    return str(value) if type(value) in (str, int, float) else ""
