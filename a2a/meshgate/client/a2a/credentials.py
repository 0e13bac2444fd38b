"""A caller's secrets for one remote agent: how they are presented, and the origins that may have them."""

import base64
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote_plus, urlencode

from meshgate.client.http import urls
from meshgate.client.http.request import Request, redacted
from meshgate.errors import RemoteError
from meshgate.wire.a2a import AgentCard
from meshgate.wire.text import quoted

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]{1,200}")  # RFC 9110 §5.1
_OURS = {"host", "content-length", "content-type", "transfer-encoding", "connection", "accept", "a2a-version"}


class TokenPlace(NamedTuple):
    """Where a card's security scheme wants the token (A2A §4.5)."""

    kind: str  # bearer, basic, header, query or cookie
    name: str = "Authorization"


class RemoteCredentials:
    """A token, headers and an auth object. They go only to the origins of `given_urls`, the caller's own."""

    def __init__(
        self, given_urls: list[str], token: str | None, headers: Mapping[str, str], auth: Any
    ) -> None:
        self.origins = list(dict.fromkeys(map(urls.origin_of, given_urls)))
        self._token, self._headers, self.auth = (token or "").strip(), check_headers(headers), auth
        if not (self._token.isascii() and self._token.isprintable()):
            text = "The token holds a line break or a character outside ASCII. Copy it again."
            raise RemoteError(text, "token")
        self.places = [TokenPlace("bearer")]  # to try in turn. The one that last worked is first.
        self._wanted = ""

    def __bool__(self) -> bool:
        return bool(self._token or self._headers or self.auth)

    def follow(self, card: AgentCard) -> None:
        """From now on the token goes where this card says; or, if that is refused, as a bearer token."""
        schemes = _schemes(card)
        taken = {name.lower() for name in self._headers}
        places = [*filter(None, map(_place, schemes)), TokenPlace("bearer")] if self._token else []
        free = [place for place in dict.fromkeys(places) if place.name.lower() not in taken]
        self.places = free[:4] or self.places
        self._wanted = ", or ".join(dict.fromkeys(filter(None, map(_described, schemes[:4]))))

    def signed(self, request: Request, place: TokenPlace) -> Request:
        url, headers = request.url, {}
        if self._token and place.kind == "query":
            url += ("&" if "?" in url else "?") + urlencode({place.name: self._token})
        elif self._token and place.kind == "cookie":
            headers["Cookie"] = f"{place.name}={self._token}"
        elif self._token and place.kind == "basic":  # "user:password", or that in base64 already
            pair = base64.b64encode(self._token.encode()).decode() if ":" in self._token else self._token
            headers[place.name] = f"Basic {pair}"
        elif self._token:
            headers[place.name] = self._token if place.kind == "header" else f"Bearer {self._token}"
        return request._replace(url=url, headers=request.headers | headers | self._headers, auth=self.auth)

    def without_token(self, url: str) -> str:
        """Takes the token out of a redirect's target, into which servers often copy the query."""
        base, _, query = url.partition("?")
        if not (self._token and query):
            return url
        kept = [pair for pair in query.split("&") if unquote_plus(pair.partition("=")[2]) != self._token]
        return f"{base}?{'&'.join(kept)}" if kept else base

    def advice(self, withheld: bool) -> str:
        """What to do about a 401."""
        wanted = self._wanted and f" Its card asks for {self._wanted}."
        if not self:
            return f"It needs a token, and none was given.{wanted}"
        if withheld:
            return (
                f"The token is sent only to {' and '.join(self.origins)}, and follows no redirect away from "
                f"there. If you trust this URL, give it as the endpoint.{wanted}"
            )
        return (
            f"It did not accept the credentials. Check that they are this agent's, and still valid.{wanted}"
        )

    def redacted(self, text: str, authorization: str) -> str:
        """`text` without these secrets, or the `Authorization` header that was made from them."""
        values = [authorization, *self._headers.values()]
        without_scheme = [value.partition(" ")[2] for value in values]
        token = [self._token, quote(self._token, safe=""), quote_plus(self._token)]
        return redacted(text, [*token, *values, *without_scheme])


def check_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _is_free_header(name):
            raise RemoteError(f"{quoted(name[:30])} cannot be set as a header. Check its name.", "token")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise RemoteError(f"The header {name} needs a value of ASCII text on one line.", "token")
    return {name: value.strip() for name, value in headers.items()}


def _is_free_header(name: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(name)) and name.lower() not in _OURS


def _schemes(card: AgentCard) -> list[dict[str, Any]]:
    """Those that it requires, in its order; or else all that it declares."""
    names = [name for requirement in card.security_requirements for name in requirement["schemes"]]
    return [
        card.security_schemes[name]
        for name in names or card.security_schemes
        if name in card.security_schemes
    ]


def _place(scheme: dict[str, Any]) -> TokenPlace | None:
    if key := scheme.get("apiKeySecurityScheme"):
        location, name = str(key.get("location") or "header").lower(), str(key.get("name") or "")
        usable = location in ("header", "query", "cookie") and _is_free_header(name)
        return TokenPlace(location, name) if usable else None
    if http := scheme.get("httpAuthSecurityScheme"):
        kind = str(http.get("scheme")).lower()
        return TokenPlace(kind) if kind in ("basic", "bearer") else None
    return (
        TokenPlace("bearer")
        if scheme.keys() & {"oauth2SecurityScheme", "openIdConnectSecurityScheme"}
        else None
    )


def _described(scheme: dict[str, Any]) -> str:
    match scheme, _place(scheme):
        case {"oauth2SecurityScheme": _}, _:
            return "an OAuth 2 access token"
        case {"openIdConnectSecurityScheme": _}, _:
            return "an OpenID Connect token"
        case {"mtlsSecurityScheme": _}, _:
            return "a client certificate, which meshgate cannot present"
        case _, TokenPlace("bearer"):
            return "a bearer token"
        case _, TokenPlace("basic"):
            return "a user name and a password, given as the token USER:PASSWORD"
        case _, TokenPlace(kind, name):
            return f"an API key in the {kind.replace('query', 'query parameter')} {name}"
        case {"httpAuthSecurityScheme": {"scheme": str(name)}}, _:
            return f"HTTP authentication of the kind {quoted(name, 30)}"
    return ""
