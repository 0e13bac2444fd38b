"""Checks the settings about access before a hub starts, so that a wrong one stops nothing that runs."""

import re
from importlib.util import find_spec

from meshgate.errors import SetupError
from meshgate.gateway.catalog import security
from meshgate.settings import Settings
from meshgate.wire.text import quoted

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/?#@*\s]+/?", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")


def check(settings: Settings) -> None:
    for key in ("oidc_issuer", "card_signing_key"):
        if getattr(settings, key) and not all(map(find_spec, ("jwt", "cryptography", "rfc8785"))):
            raise SetupError(f"{key} needs meshgate's extra `auth`. In its checkout: pip install '.[auth]'")
    if bool(settings.oidc_issuer) != bool(settings.oidc_audience):
        raise SetupError(
            "Set both oidc_issuer and oidc_audience. The audience is the `aud` of the JWTs that are meant "
            "for this hub; without it, a token for any other service would get in."
        )
    if settings.oidc_issuer and not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", settings.oidc_issuer):
        raise SetupError(
            "oidc_issuer must be the `iss` of the JWTs, such as https://login.example.com/realms/staff, "
            f"not {quoted(settings.oidc_issuer)}."
        )
    if settings.card_signing_key:
        security.signing_key(settings.card_signing_key)
    for origin in settings.cors_origins:
        if not _ORIGIN.fullmatch(origin):
            raise SetupError(
                f"cors_origins has {quoted(origin)}. Write https://app.example.com, with no path, or *."
            )
    for name in settings.forward_headers:
        if not _HEADER_NAME.fullmatch(name):
            raise SetupError(f"forward_headers has {quoted(name)}. Write each as a name such as X-Tenant.")
