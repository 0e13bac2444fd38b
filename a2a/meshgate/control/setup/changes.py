"""Makes the hub's rows what a file's entries say, within one write."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from meshgate.client.a2a.credentials import check_headers
from meshgate.client.http.urls import origin_of
from meshgate.control.actions.outbound_actions import check_card_keys
from meshgate.control.actions.token_actions import new_secret
from meshgate.control.setup.entries import InboundEntry, OutboundEntry, ProjectEntry, TokenEntry
from meshgate.errors import BadRequest, RemoteError
from meshgate.gateway.catalog import credentials, inbounds, outbound_secrets, outbounds
from meshgate.storage.rows import Inbound, Outbound, Project, Token
from meshgate.storage.transaction import Tx
from meshgate.wire.text import new_id


def project(tx: Tx, entry: ProjectEntry) -> None:
    row = tx.get(Project, entry.name) or Project(entry.name, tx.now())
    labels = row.labels | {"display_name": entry.display_name, "description": entry.description}
    tx.put(replace(row, labels={label: words for label, words in labels.items() if words}))


def give_up_path(tx: Tx, entry: InboundEntry) -> None:
    """An inbound that is about to move frees its path first, so that two can change places."""
    if (row := tx.get(Inbound, entry.id)) and entry.path not in (None, row.path):
        tx.put(replace(row, path=f"moving {row.id}"))


def inbound(tx: Tx, entry: InboundEntry) -> None:
    if not tx.get(Inbound, entry.id):
        tx.put(Inbound(entry.id, entry.id, entry.id, "", tx.now(), tx.now()))
    inbounds.update(tx, entry.id, **_given(entry, token_env="token_name", default=""))


def outbound(tx: Tx, entry: OutboundEntry) -> None:
    outbounds.check_url(entry.card_url)
    check_card_keys(entry.verify_card)
    before = tx.get(Outbound, entry.id) or tx.put(Outbound(entry.id, "", entry.card_url, tx.now()))
    fields = _given(entry, verify_card="card_keys", token_env="token_name", headers="", oauth="")
    row = outbounds.update(tx, entry.id, **{"name": before.name or entry.id} | msgspec.to_builtins(fields))
    if entry.token_env and row.token_name != entry.token_env:  # it has moved, and left its token behind
        if credentials.presented(tx.live, entry.token_env):
            why = "that token is for the outbound's old address. Name another for the new one."
            raise BadRequest(why, field="token_env")
        row = replace(row, token_name=entry.token_env)
    if entry.headers is not None:
        row = _with_headers(tx, row, entry.headers)
    if entry.oauth is not None:
        row = _with_oauth(tx, row, asdict(entry.oauth) if entry.oauth.token_url else {})
    tx.put(row)


def token(tx: Tx, entry: TokenEntry) -> str:
    """Gives the secret of a token that is new. One that exists keeps its secret and its tasks."""
    entry.check(tx.live)
    stored, secret = tx.get(Token, entry.name), new_secret()
    row = stored or Token(entry.name, new_id(), credentials.digest(secret), tx.now())
    expires = max(round(entry.expires.timestamp()), 1) * 1_000_000 if entry.expires else row.expires
    tx.put(replace(row, **asdict(entry) | {"expires": expires}))
    return "" if stored else secret


def _with_headers(tx: Tx, row: Outbound, names: list[str]) -> Outbound:
    """Those that stay keep their values, and a new one has none yet."""
    kept = {name.lower() for name in names}
    dropped = [name for name in row.header_names if name.lower() not in kept]
    row = outbound_secrets.with_headers(tx, row, dict.fromkeys(dropped))
    try:
        check_headers(dict.fromkeys(names, ""))
    except RemoteError as error:
        raise BadRequest(str(error), field="headers") from None
    return replace(row, header_names=names)


def _with_oauth(tx: Tx, row: Outbound, client: dict[str, str]) -> Outbound:
    """The client's secret stays only if it would go where it went."""
    if client:
        outbounds.check_url(client["token_url"], "oauth")
        if not client["client_id"]:
            raise BadRequest("give the client_id.", field="oauth")
    if not (client and row.oauth and origin_of(client["token_url"]) == origin_of(row.oauth["token_url"])):
        row = outbound_secrets.with_oauth(tx, row, {}, "")
    return replace(row, oauth=client)


def _given(entry: msgspec.Struct, **renamed: str) -> dict[str, Any]:
    """The entry's fields under the names that its row has. One renamed to nothing is left out."""
    fields = {renamed.get(name, name): value for name, value in asdict(entry).items() if value is not None}
    return {name: value for name, value in fields.items() if name not in ("", "id")}
