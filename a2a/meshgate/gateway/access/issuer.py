"""The OpenID Connect issuer whose JWTs the hub accepts: its keys, and the checks on a token."""

import logging
import re
import time
from collections import OrderedDict
from typing import Any, NamedTuple

import gevent
import jwt
import msgspec
import requests

from meshgate.errors import Unavailable
from meshgate.gateway.catalog.security import configuration_url
from meshgate.settings import Settings
from meshgate.wire import jose
from meshgate.wire.text import printable, quoted

REFRESH_SECONDS = 600.0  # how long a key that the issuer has withdrawn may still be accepted
RETRY_SECONDS = 60.0
PAUSE_SECONDS = 10.0  # between fetches that bring nothing new
FETCH_SECONDS = 5.0
MAX_DOCUMENT_BYTES = 1 << 20
CLOCK_SKEW_SECONDS = 60  # by which the issuer's clock may be ahead of ours
REMEMBERED_TOKENS = 10_000

_SUBJECT = re.compile(r"[^\x00-\x1f\x7f]{1,255}")  # OpenID Connect Core §2
_NAME_CLAIMS = ("preferred_username", "email", "name", "sub")

log = logging.getLogger("meshgate")


class SignedIn(NamedTuple):
    """What a valid JWT says of its holder."""

    subject: str
    name: str
    groups: list[str]
    claims: dict[str, Any]
    expires: float


class _Required(msgspec.Struct):
    iss: str
    sub: str
    aud: str | list[str]
    exp: float
    nbf: float = 0


class Issuer:
    """Checks JWTs. Nobody waits for the issuer itself, but for a token whose key we do not hold."""

    def __init__(self, settings: Settings) -> None:
        self._url, self._audience = settings.oidc_issuer, settings.oidc_audience
        self._groups_claim = settings.oidc_groups_claim
        self._keys: list[jose.PublicKey] = []
        self._published: Any = None  # the JWK Set that they came from
        self._checked: OrderedDict[str, SignedIn] = OrderedDict()  # by the token's digest
        self._fetching: gevent.Greenlet[Any, bool] | None = None
        self._paused_until = 0.0
        gevent.spawn(self._keep_fresh)

    def user(self, token: str, digest: str) -> SignedIn | str:
        """The token's holder; or why it is refused, in words that are safe to show to its sender.

        Raises `Unavailable` if the issuer has never given us its keys.
        """
        user = self._checked.get(digest)
        if user is None:
            if isinstance(found := self._check(token), str):
                return found
            user = self._checked[digest] = found
            if len(self._checked) > REMEMBERED_TOKENS:
                self._checked.popitem(last=False)
        return user if time.time() < user.expires else "it has expired. Sign in again"

    def _check(self, token: str) -> SignedIn | str:
        try:
            unchecked = jwt.api_jws.decode_complete(token, options={"verify_signature": False})
            claims = msgspec.json.decode(unchecked["payload"], type=dict[str, Any])
        except (jwt.PyJWTError, ValueError, RecursionError):
            return "it is not a signed JWT"
        try:
            said = msgspec.convert(claims, _Required)
        except msgspec.ValidationError as error:
            return f"it needs the claims iss, sub, aud and exp ({error})"
        if said.iss != self._url:
            return f"its issuer is {quoted(said.iss, 200)}, and this hub's is {self._url!r}"
        if not any(key.signed(token) for key in self._keys_for(unchecked["header"].get("kid"))):
            return "it is not signed by a key that its issuer publishes"
        if self._audience not in ([said.aud] if isinstance(said.aud, str) else said.aud):
            return f"it is not meant for this hub, whose audience is {self._audience!r}"
        if said.nbf > time.time() + CLOCK_SKEW_SECONDS:
            return "it is not valid yet"
        if not _SUBJECT.fullmatch(said.sub):
            return "its sub is not 1 to 255 printable characters"
        name = next(claims[one] for one in _NAME_CLAIMS if claims.get(one) and isinstance(claims[one], str))
        name = printable(" ".join(name.split()))[:100]
        return SignedIn(said.sub, name, _groups(claims, self._groups_claim), claims, said.exp)

    def _keys_for(self, key_id: str | None) -> list[jose.PublicKey]:
        """A key that we lack may be a new one, so we ask again. Asking in vain begins a pause."""

        def fitting() -> list[jose.PublicKey]:
            return [key for key in self._keys if key_id in (None, key.id)]

        if not fitting() and time.monotonic() >= self._paused_until:
            self._fetch_soon().join()
            if not fitting():
                self._paused_until = time.monotonic() + (PAUSE_SECONDS if self._keys else 1)
        if not self._keys:
            raise Unavailable("The hub cannot check JWTs until it has their issuer's keys. Its log says why.")
        return fitting()

    def _keep_fresh(self) -> None:
        while True:
            fetch = self._fetch_soon()
            fetch.join()
            gevent.sleep(REFRESH_SECONDS if fetch.value else RETRY_SECONDS)

    def _fetch_soon(self) -> "gevent.Greenlet[Any, bool]":
        if not self._fetching:
            self._fetching = gevent.spawn(self._fetch)
        return self._fetching

    def _fetch(self) -> bool:
        """Says whether it worked. If not, the last good keys stay."""
        try:
            with gevent.Timeout(FETCH_SECONDS, TimeoutError(f"no answer in {FETCH_SECONDS:g} s")):
                about = _document(configuration_url(self._url))
                if about.get("issuer") != self._url:  # OpenID Connect Discovery §4.3
                    named = quoted(str(about.get("issuer")), 200)
                    raise ValueError(f"it calls itself {named}. Set oidc_issuer to exactly that")
                published = _document(str(about.get("jwks_uri")))
            if not (keys := jose.key_set(published)):
                raise ValueError("it publishes no key for signatures")
        except (OSError, ValueError) as error:
            log.warning("Cannot get the keys of the oidc_issuer %s: %s", self._url, printable(str(error)))
            return False
        if published != self._published:
            self._keys, self._published = keys, published
            self._checked.clear()  # a key may have been withdrawn
        return True


def _document(url: str) -> dict[str, Any]:
    with requests.get(url, headers={"Accept": "application/json"}, stream=True) as response:
        response.raise_for_status()
        body = b""
        for piece in response.iter_content(1 << 16):
            if len(body := body + piece) > MAX_DOCUMENT_BYTES:
                raise ValueError(f"{url} is larger than {MAX_DOCUMENT_BYTES} bytes")
    return msgspec.json.decode(body, type=dict[str, Any])


def _groups(claims: dict[str, Any], claim: str) -> list[str]:
    """`claim` is a name, which may hold dots as Auth0's do; or a path, like Keycloak's realm_access.roles."""
    found: Any = claims
    for step in [claim] if claim in claims else claim.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return [one for one in (found if isinstance(found, list) else [found]) if isinstance(one, str)]
