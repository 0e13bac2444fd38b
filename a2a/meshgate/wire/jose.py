"""Public and private keys for JSON Web Signatures. It needs the extra `auth`, so import it only when used."""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import jwt
import rfc8785
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from jwt.utils import base64url_encode

# The algorithms that go with each kind of key. None has a shared secret, so a public key can never sign.
_ALGORITHMS = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
    "Ed448": ("EdDSA",),
}
_PUBLIC_MEMBERS = ("crv", "e", "kty", "n", "x", "y")  # RFC 7638 §3.2, RFC 8037 §2
_PEM = re.compile(r"-----BEGIN [A-Z ]+-----.*?-----END [A-Z ]+-----", re.DOTALL)
_KINDS = "Use an RSA key, an EC key on P-256, P-384 or P-521, or an Ed25519 key."


class PublicKey(NamedTuple):
    """A key that checks signatures."""

    id: str  # its `kid`, if it has one
    algorithms: tuple[str, ...]
    key: Any

    def signed(self, compact: str) -> bool:
        """Whether this key made the JWS, with an algorithm that goes with it."""
        try:
            jwt.api_jws.decode(compact, self.key, list(self.algorithms))
        except jwt.PyJWTError:
            return False
        return True


class PrivateKey(NamedTuple):
    """A key that signs."""

    key: Any
    jwk: dict[str, str]  # its public half, with `alg`, and its thumbprint as `kid`


def key_set(jwks: Any) -> list[PublicKey]:
    """The signing keys of a JWK Set. One of a kind that we do not know is passed over (RFC 7517 §5)."""
    found = []
    for jwk in jwks["keys"] if isinstance(jwks, dict) and isinstance(jwks.get("keys"), list) else ():
        with suppress(jwt.PyJWTError, AttributeError, KeyError, TypeError, ValueError):
            fitting = _ALGORITHMS[jwk.get("crv") or jwk["kty"]]
            if jwk.get("use", "sig") == "sig":
                key = jwt.PyJWK(_public(jwk), fitting[0]).key
                pinned = (jwk["alg"],) if jwk.get("alg") in fitting else fitting
                found.append(PublicKey(str(jwk.get("kid", "")), pinned, key))
    return found


def public_keys(text: str) -> list[PublicKey]:
    """From a JWK, a JWK Set, or public keys in PEM. Raises `ValueError` if there is none."""
    text = text.lstrip("\ufeff").strip()
    try:
        if text.startswith("{"):
            given = json.loads(text)
            jwks = given if "keys" in given else {"keys": [given]}
        else:
            jwks = {"keys": [_as_jwk(load_pem_public_key(pem.encode())) for pem in _PEM.findall(text)]}
    except (ValueError, UnsupportedAlgorithm, RecursionError):
        jwks = {}
    if not (keys := key_set(jwks)):
        raise ValueError(f"It holds no public key, in PEM or as a JWK or a JWK Set. {_KINDS}")
    return keys


def private_key(pem: bytes) -> PrivateKey:
    """Raises `ValueError` if it is no key that can sign."""
    try:
        key = load_pem_private_key(pem.removeprefix(b"\xef\xbb\xbf"), None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise ValueError("It holds no private key in PEM that has no password.") from None
    jwk = _public(_as_jwk(key.public_key()))
    thumbprint = base64url_encode(hashlib.sha256(rfc8785.dumps(jwk)).digest()).decode()
    algorithm = _ALGORITHMS[jwk.get("crv") or jwk["kty"]][0]
    return PrivateKey(key, jwk | {"kid": thumbprint, "alg": algorithm, "use": "sig"})


def _as_jwk(key: Any) -> dict[str, Any]:
    for name, (algorithm, *_) in _ALGORITHMS.items():
        with suppress(jwt.PyJWTError, AttributeError):  # the key is of another kind
            jwk: dict[str, Any] = jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True)
            if name == jwk.get("crv", "RSA"):
                return jwk
    raise ValueError(_KINDS)


def _public(jwk: dict[str, Any]) -> dict[str, str]:
    return {name: jwk[name] for name in _PUBLIC_MEMBERS if name in jwk}
