"""Random secrets that stand for an admin token for a while, so that it never enters a link or a cookie.

The store has only their digests: any hub can check one or end it, and reading the store gives none.
"""

import secrets
from contextlib import suppress
from typing import Literal

import msgspec

from meshgate.control.actions import operator
from meshgate.control.core import Core
from meshgate.errors import Unavailable
from meshgate.gateway.catalog.credentials import digest
from meshgate.storage.rows import SIGN_IN_PREFIX, Setting, Token
from meshgate.storage.transaction import Tx
from meshgate.wire.text import now_us

LINK_SECONDS = 600
COOKIE_SECONDS = 7 * 24 * 3600
MAX_KEPT = 100  # of each kind; one more ends the oldest

Kind = Literal["link", "cookie"]


class SignIn(msgspec.Struct):
    """What is stored for a link or a cookie."""

    expires: int
    admin: str  # the digest of the token that it stands for, and ends with
    key: str = ""  # the digest of the key that goes with a cookie

    def has_key(self, key: str) -> bool:
        return self.key == digest(key)


def link(core: Core, admin: str) -> str:
    """The path and query of a link that signs in."""
    ticket = _issue(core, "link", SignIn(now_us() + LINK_SECONDS * 1_000_000, admin))
    return f"/panel/signin?ticket={ticket}"


def begin(core: Core, admin: str) -> tuple[str, str]:
    """A cookie and its key."""
    key = secrets.token_urlsafe(32)
    return _issue(core, "cookie", SignIn(now_us() + COOKIE_SECONDS * 1_000_000, admin, digest(key))), key


def redeem(core: Core, ticket: str) -> tuple[str, str] | None:
    """A cookie and its key, for a link that is good. It is then used up."""

    def use(tx: Tx) -> bool:
        if row := tx.get(Setting, _name("link", ticket)):
            tx.delete(row)
        return bool(row)

    sign_in = find(core, "link", ticket)
    return begin(core, sign_in.admin) if sign_in and core.store.write(use) else None


def end(core: Core, cookies: list[str]) -> None:
    def write(tx: Tx) -> None:
        for cookie in cookies:
            tx.delete(Setting(_name("cookie", cookie), ""))
        operator.sign_out(tx)

    core.store.write(write)


def hub_mark(core: Core) -> str:
    """Tells this hub's cookies from those of other hubs on the same host."""
    return digest(f"cookie {core.admin_token}")[:8]


def find(core: Core, kind: Kind, secret: str) -> SignIn | None:
    """What is stored for the secret, if it is still good."""
    name, live = _name(kind, secret), core.store.live
    row = live.get(Setting, name)
    if row is None and core.store.bus.shared:  # another hub may have issued it a moment ago
        with suppress(Unavailable):
            row = core.store.read(lambda db: db.get(Setting, name))
    if row is None or (sign_in := _decoded(row)).expires <= now_us():
        return None
    stands = sign_in.admin == digest(core.admin_token) or live.first(Token, "digest", sign_in.admin)
    return sign_in if stands else None


def _issue(core: Core, kind: Kind, sign_in: SignIn) -> str:
    secret = secrets.token_urlsafe(32)

    def write(tx: Tx) -> None:
        earlier = [row for row in tx.live.all(Setting) if row.name.startswith(_prefix(kind))]
        for place, row in enumerate(sorted(earlier, key=lambda row: -_decoded(row).expires), 1):
            if place >= MAX_KEPT or _decoded(row).expires <= tx.now():
                tx.delete(row)
        tx.put(Setting(_name(kind, secret), msgspec.json.encode(sign_in).decode()))

    core.store.write(write)
    return secret


def _prefix(kind: Kind) -> str:
    return f"{SIGN_IN_PREFIX}{kind} "


def _name(kind: Kind, secret: str) -> str:
    return _prefix(kind) + digest(secret)


def _decoded(row: Setting) -> SignIn:
    return msgspec.json.decode(row.value, type=SignIn)
