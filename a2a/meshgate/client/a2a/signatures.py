"""Checks a card's signature (A2A §8.4.3) against keys that the user gave. It needs the extra `auth`."""

import json
import os
from pathlib import Path
from typing import Any

from meshgate.client.a2a.leniency import cards
from meshgate.client.http.urls import shown
from meshgate.errors import Refused, RemoteError, SetupError
from meshgate.wire.a2a import AgentCard

# Public keys: PEM or JSON text, a JWK or a JWK Set as a dict, or the `Path` of a file with such text.
CardKeys = str | os.PathLike[str] | dict[str, Any]


class CardVerifier:
    """Checks cards against public keys. Raises `ValueError` if `keys` holds none."""

    def __init__(self, keys: CardKeys) -> None:
        try:
            from meshgate.wire import signing
        except ImportError:
            raise SetupError("Checking a card's signature needs the extra `auth`: meshgate[auth].") from None
        if isinstance(keys, dict):
            keys = json.dumps(keys)
        elif not isinstance(keys, str):
            keys = Path(keys).expanduser().read_text("utf-8-sig")
        self._keys, self._verified = signing.public_keys(keys), signing.verified

    def signed_part(self, served: dict[str, Any], url: str) -> AgentCard:
        """The card without the fields that no signature covers, since anyone could have added those."""
        try:
            if covered := self._verified(served, self._keys):
                return cards.read(covered)
        except Refused:
            pass
        fault = "has no signature that fits the given keys" if served.get("signatures") else "is not signed"
        cure = "Ask its operator for the public key that signs it."
        raise RemoteError(f"The card of {shown(url)} {fault}. {cure}", "signature")
