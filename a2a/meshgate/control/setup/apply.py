"""The action that applies a set-up file: all of it, or nothing."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from meshgate.control.actions.base import Action, Answer, Context
from meshgate.control.setup import changes, reading
from meshgate.control.setup.entries import KINDS, Setup, SetupEntry, current
from meshgate.errors import BadRequest, Refused, RemoteError
from meshgate.gateway.catalog import credentials, inbounds, outbound_secrets
from meshgate.gateway.catalog.off_loop import in_thread
from meshgate.storage.rows import Audit, Inbound, Outbound
from meshgate.storage.transaction import Tx
from meshgate.wire.text import new_id

MAX_CHARACTERS = 1 << 20

_CHANGES: dict[str, Callable[[Tx, Any], str | None]] = {
    "projects": changes.project,
    "inbounds": changes.inbound,
    "outbounds": changes.outbound,
    "tokens": changes.token,
}
# The control API's names for fields, where the file has others.
_KEYS = {
    "endpointPath": "path",
    "authTokenEnv": "token_env",
    "bearerTokenEnv": "token_env",
    "agentCardUrl": "card_url",
    "verifyCard": "verify_card",
    "member": "as",
}


class _Undone(Refused):
    """Ends a write that must leave no trace, and carries its answer."""

    def __init__(self, answer: Answer) -> None:
        super().__init__("")
        self.answer = answer


class Apply(Action):
    text: Annotated[str, Meta(max_length=MAX_CHARACTERS)]
    dry_run: bool = False

    def run(self, context: Context) -> Answer:
        text = self.text.removeprefix("\ufeff")
        try:
            setup = in_thread(reading.read, text)
            answer = context.write(lambda tx: self._write(tx, setup, context.source))
        except _Undone as undone:
            return undone.answer
        except reading.WrongEntry as wrong:
            raise BadRequest(f"Line {in_thread(reading.line_of, text, wrong.place)}: {wrong}") from None
        core, changed = context.core, {(one["kind"], one["id"]) for one in answer["changes"]}
        for outbound in core.store.live.all(Outbound):
            if outbound.enabled and ("outbound", outbound.id) in changed:
                core.running.spawn(core.gateway.remotes.refresh, outbound.id)
        return answer

    def _write(self, tx: Tx, setup: Setup, source: str) -> Answer:
        before = _by_key(current(tx.live))
        secrets = _apply(tx, setup, before)
        after, written = _by_key(current(tx.live)), _by_key(setup)
        made = [
            {"kind": kind[:-1], "id": key, "created": (kind, key) not in before, "keys": keys}
            for (kind, key), entry in after.items()
            if (keys := _differing(before.get((kind, key)), entry))
        ]
        count = f"{len(made)} change{'s' * (len(made) != 1)}"
        answer: Answer = {
            "message": f"{'Would make' if self.dry_run else 'Made'} {count}."
            if made
            else "Nothing to change.",
            "changes": made,
            "leftOut": [{"kind": kind[:-1], "id": key} for kind, key in before if (kind, key) not in written],
            "needed": list(_missing_secrets(tx, setup)),
            "tokens": {} if self.dry_run else secrets,
        }
        if self.dry_run or not made:
            raise _Undone(answer)
        for one in made:
            _audit(tx, one, source)
        return answer


def _apply(tx: Tx, setup: Setup, before: dict[tuple[str, str], SetupEntry]) -> dict[str, str]:
    """Gives the secrets of the tokens that it made."""
    defaults = [number for number, entry in enumerate(setup["inbounds"]) if entry.default]
    if len(defaults) > 1:
        raise reading.WrongEntry("default: only one inbound can be that.", "inbounds", defaults[1], "default")
    for entry in setup["inbounds"]:
        changes.give_up_path(tx, entry)
    secrets = {}
    for kind in KINDS:
        for number, entry in enumerate(setup[kind]):
            try:
                if entry != before.get((kind, entry.key)) and (secret := _CHANGES[kind](tx, entry)):
                    secrets[entry.key] = secret
            except Refused as refusal:
                key, why = (
                    _KEYS.get(refusal.field, refusal.field),
                    str(refusal).removeprefix(f"{refusal.field}: "),
                )
                raise reading.WrongEntry(f"{key}: {why}" if key else why, kind, number, key) from None
    for number in defaults:
        inbounds.make_default(tx, setup["inbounds"][number].id)
    return secrets


def _audit(tx: Tx, change: Answer, source: str) -> None:
    """Each change is recorded as it would be if an action of its own had made it."""
    kind, keys = f"{change['kind']}.{'create' if change['created'] else 'update'}", ", ".join(change["keys"])
    if change["kind"] in ("inbound", "outbound"):
        tx.put(Audit(new_id(), tx.now(), kind, change["id"], "", source, keys))
    else:
        tx.put(Audit(new_id(), tx.now(), kind, "", "", source, f"{change['id']}: {keys}"))


def _missing_secrets(tx: Tx, setup: Setup) -> Iterator[str]:
    for entry in setup["inbounds"]:
        name = credentials.name_in_force(tx.need(Inbound, entry.id))
        if name and credentials.expected_digest(tx.live, name) is None:
            yield (
                f"The inbound {entry.id} is closed until it has its token: set {name} for the hub, "
                f"or run `meshgate inbound set-token {entry.id}`."
            )
    for entry in setup["outbounds"]:
        for secret in (outbound_secrets.token, outbound_secrets.headers, outbound_secrets.client_secret):
            try:
                secret(tx.live, tx.need(Outbound, entry.id))
            except RemoteError as error:
                yield f"The outbound {entry.id} lacks a secret. {error}"


def _by_key(setup: Setup) -> dict[tuple[str, str], SetupEntry]:
    return {(kind, entry.key): entry for kind, entries in setup.items() for entry in entries}


def _differing(old: SetupEntry | None, new: SetupEntry) -> list[str]:
    """The file's keys in which they differ."""
    was, now = msgspec.to_builtins(old or {}), msgspec.to_builtins(new)
    return [key for key in new.__struct_encode_fields__ if was.get(key) != now.get(key)]
