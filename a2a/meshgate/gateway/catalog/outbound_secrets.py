"""An outbound's secrets: its token, its headers' values and its OAuth client's secret.

All are in the credential store, never in the outbound's row, so no view or backup holds them.
"""

from msgspec.structs import replace

from meshgate.client.a2a.credentials import check_headers
from meshgate.client.http.urls import origin_of
from meshgate.errors import BadRequest, RemoteError
from meshgate.gateway.catalog import credentials
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Outbound, Secret
from meshgate.storage.transaction import Tx

MAX_HEADERS = 32
_OAUTH = "oauth"


def origins(outbound: Outbound) -> set[str]:
    """Where its secrets are sent."""
    return {origin_of(url) for url in (outbound.card_url, outbound.endpoint) if url}


def token_name(outbound: Outbound) -> str:
    """The name of the token that is in force, or nothing."""
    return outbound.token_name if outbound.moved else credentials.name_in_force(outbound)


def has_any(outbound: Outbound) -> bool:
    return bool(token_name(outbound) or outbound.header_names or outbound.oauth)


def token(live: Memory, outbound: Outbound) -> str | None:
    name = token_name(outbound)
    value = credentials.presented(live, name) if name else None
    if name and not value:
        raise RemoteError(f"The token {name} is not set. Set it, or give the outbound a token.", "auth")
    return value


def headers(live: Memory, outbound: Outbound) -> dict[str, str]:
    return {name: _need(live, outbound, _header(name), f"header {name}") for name in outbound.header_names}


def client_secret(live: Memory, outbound: Outbound) -> str:
    return _need(live, outbound, _OAUTH, "OAuth client secret") if outbound.oauth else ""


def with_headers(tx: Tx, outbound: Outbound, changes: dict[str, str | None]) -> Outbound:
    """A header with no value is removed, and one that is not named stays."""
    names = {name.lower(): name for name in outbound.header_names}
    try:
        values = check_headers({name: value or "" for name, value in changes.items()})
    except RemoteError as error:
        raise BadRequest(f"headers: {error}", field="headers") from None
    for name, value in values.items():
        _store(tx, outbound, _header(name), value)
        names[name.lower()] = name if value else ""
    kept = list(filter(None, names.values()))
    if len(kept) > MAX_HEADERS:
        raise BadRequest(f"headers: an outbound has at most {MAX_HEADERS}.", field="headers")
    return replace(outbound, header_names=kept)


def with_oauth(tx: Tx, outbound: Outbound, client: dict[str, str], secret: str) -> Outbound:
    """An empty `client` removes it. Without `secret`, the stored one stays, if it goes where it went."""
    if client and not secret:
        if not outbound.oauth or origin_of(outbound.oauth["token_url"]) != origin_of(client["token_url"]):
            raise BadRequest("oauth.clientSecret: give the secret for this token URL.", field="oauth")
    else:
        _store(tx, outbound, _OAUTH, (client and secret) or "")
    return replace(outbound, oauth=client)


def without_any(tx: Tx, outbound: Outbound) -> Outbound:
    """Removes all its secrets. It also stops using the environment variable that is named after it."""
    credentials.forget(tx, outbound)
    outbound = with_oauth(tx, with_headers(tx, outbound, dict.fromkeys(outbound.header_names)), {}, "")
    return replace(outbound, token_name="", moved=True)


def _header(name: str) -> str:
    return f"header:{name.lower()}"


def _name(outbound: Outbound, key: str) -> str:
    """A secret's name in the store. A token's name has no colon, so none can be made to stand for this."""
    return f"outbound:{outbound.id}:{key}"


def _store(tx: Tx, outbound: Outbound, key: str, value: str) -> None:
    if value:
        tx.put(Secret(_name(outbound, key), value, hashed=False))
    elif stored := tx.get(Secret, _name(outbound, key)):
        tx.delete(stored)


def _need(live: Memory, outbound: Outbound, key: str, what: str) -> str:
    if not (stored := live.get(Secret, _name(outbound, key))):
        raise RemoteError(f"The outbound's {what} is not stored, as after a restore. Give it again.", "auth")
    return stored.value
