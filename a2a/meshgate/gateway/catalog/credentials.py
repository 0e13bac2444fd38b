"""The tokens of inbounds and outbounds: by name, in the credential store and then the environment."""

import functools
import os
import re
from hashlib import sha256

from meshgate.errors import BadRequest
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, Outbound, Secret
from meshgate.storage.transaction import Tx
from meshgate.wire.text import quoted


def digest(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


def check_name(name: str, field: str) -> None:
    if name and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
        raise BadRequest(f"{field}: {quoted(name)} cannot name an environment variable.", field=field)


def check_token(token: str) -> str:
    token = token.strip()
    if not re.fullmatch(r"[!-~]{0,4096}", token):
        raise BadRequest("token: use up to 4,096 ASCII characters, with no spaces.", field="token")
    return token


def expected_digest(live: Memory, name: str) -> str | None:
    secret = live.get(Secret, name)
    if secret and secret.hashed:
        return secret.value
    token = presented(live, name)
    return digest(token) if token else None


def presented(live: Memory, name: str) -> str | None:
    secret = live.get(Secret, name)
    return secret.value if secret and not secret.hashed else os.environ.get(name, "").strip() or None


def store(tx: Tx, owner: Inbound | Outbound, token: str) -> str:
    """Replaces the owner's token, and returns its name. An empty token clears it."""
    forget(tx, owner)
    if not token:
        return ""
    inbound = isinstance(owner, Inbound)
    name = own_name(owner)
    while name in _named_by_others(tx, owner):  # `a-b` and `a_b` come to one name
        name += "_"
    tx.put(Secret(name, digest(token) if inbound else token, hashed=inbound))
    return name


def own_name(owner: Inbound | Outbound) -> str:
    return _own_name("INBOUND" if isinstance(owner, Inbound) else "OUTBOUND", owner.id)


def name_in_force(owner: Inbound | Outbound) -> str:
    """The name that it was given; or its own, if the environment has a token by that name."""
    return owner.token_name or _if_set(own_name(owner))


@functools.lru_cache(4096)  # these two are asked at every request
def _own_name(side: str, owner_id: str) -> str:
    return f"A2A_{side}_{re.sub('[^A-Z0-9]', '_', owner_id.upper())}"


@functools.lru_cache(4096)
def _if_set(name: str) -> str:
    return name if os.environ.get(name) else ""


def forget(tx: Tx, owner: Inbound | Outbound) -> None:
    secret = tx.get(Secret, owner.token_name)
    if secret and secret.name not in _named_by_others(tx, owner):
        tx.delete(secret)


def _named_by_others(tx: Tx, owner: Inbound | Outbound) -> set[str]:
    everyone: list[Inbound | Outbound] = [*tx.live.all(Inbound), *tx.live.all(Outbound)]
    return {one.token_name for one in everyone if (type(one), one.id) != (type(owner), owner.id)}
