"""Outbounds: remote A2A agents, as stored, and their skills as tools."""

import itertools
import re
import unicodedata
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from meshgate.errors import BadRequest, Conflict, NotFound
from meshgate.gateway.catalog import credentials, outbound_secrets
from meshgate.gateway.catalog.inbounds import slug_id
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Outbound, PresetRow, Project, RemoteContext
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, mesh, schemas
from meshgate.wire.text import did_you_mean, quoted
from meshgate.wire.tools import ToolSpec, tool_names

MAX_DESCRIPTION = 1024
ANY_SKILL = "chat"  # the one tool of a remote whose card lists no skills
_PREFIX_LENGTH = 40  # two names that agree this far could give the same tool names


class RemoteTool(NamedTuple):
    """A skill of an outbound, as a tool."""

    spec: ToolSpec
    outbound: Outbound
    skill: str


def need(live: Memory, outbound_id: str) -> Outbound:
    outbound = live.get(Outbound, outbound_id)
    if outbound is None:
        hint = did_you_mean(outbound_id, [one.id for one in live.all(Outbound)], cutoff=0.4)
        raise NotFound(f"There is no outbound {quoted(outbound_id)}.{hint}")
    return outbound


def create(tx: Tx, name: str, card_url: str, **fields: Any) -> Outbound:
    """`fields` are those of the row."""
    return tx.put(_checked(tx.live, Outbound(slug_id(name), name, card_url, tx.now(), **fields), None))


def update(tx: Tx, outbound_id: str, **fields: Any) -> Outbound:
    """An outbound that moves to another origin leaves its secrets behind."""
    before = need(tx.live, outbound_id)
    outbound = _checked(tx.live, replace(before, **fields), before)
    if (outbound.card_url, outbound.card_keys) != (before.card_url, before.card_keys):
        outbound = replace(outbound, card=None, card_at=0, last_error="", call_error="")
    if (outbound.card_url, outbound.endpoint) != (before.card_url, before.endpoint):
        tx.purge(RemoteContext, outbound=outbound.id)
    new_name = outbound.token_name not in (before.token_name, outbound_secrets.token_name(before))
    if not outbound_secrets.origins(outbound) <= outbound_secrets.origins(before):
        emptied = outbound_secrets.without_any(tx, replace(outbound, token_name=before.token_name))
        outbound = replace(emptied, token_name=outbound.token_name if new_name else "")
    elif outbound.token_name != before.token_name:
        credentials.forget(tx, before)
    return tx.put(outbound)


def set_token(tx: Tx, outbound_id: str, token: str) -> Outbound:
    outbound = need(tx.live, outbound_id)
    name = credentials.store(tx, outbound, credentials.check_token(token))
    return tx.put(replace(outbound, token_name=name, call_error=""))


def remove(tx: Tx, outbound_id: str) -> Outbound:
    outbound = need(tx.live, outbound_id)
    outbound_secrets.without_any(tx, outbound)
    tx.delete(outbound)
    tx.purge(RemoteContext, outbound=outbound.id)
    return outbound


def check_url(url: str, field: str = "agentCardUrl") -> str:
    try:
        parts = urlsplit(url)
        plain = not parts.username and url.isprintable() and parts.port != 0
        if parts.scheme in ("http", "https") and parts.hostname and plain:
            return url
    except ValueError:
        pass
    raise BadRequest(f"{field}: give an http or https URL, with no user name in it.", field=field)


def skills(outbound: Outbound) -> list[a2a.Skill]:
    """Those of its last good card, each once."""
    if not (card := outbound.card):
        return []
    return list({skill.id: skill for skill in card.skills}.values()) or [
        a2a.Skill(ANY_SKILL, "Chat", card.description)
    ]


def tools(live: Memory, preset: str | None = None) -> dict[str, RemoteTool]:
    """The tools of one preset, or all. A name depends neither on who asks nor on what is switched off."""
    found = [(outbound, skill) for outbound in live.all(Outbound) for skill in skills(outbound)]
    names = tool_names(
        [
            (f"a2a__{_prefix(one)}__{_readable(skill.id, skill.name) or 'skill'}", f"{one.id} {skill.id}")
            for one, skill in found
        ]
    )
    usable = [one for one in live.all(Outbound) if one.enabled and preset in (None, one.preset or preset)]
    typed = {one.id: schemas.typed_inputs(one.card) for one in usable if one.card}
    return {
        name: RemoteTool(
            ToolSpec.of_skill(name, _description(one, skill), typed[one.id].get(skill.id)), one, skill.id
        )
        for name, (one, skill) in zip(names, found, strict=True)
        if one.id in typed and skill.id not in one.disabled_skills
    }


def _description(outbound: Outbound, skill: a2a.Skill) -> str:
    override = outbound.skill_overrides.get(skill.id, {})
    title = override.get("name") or skill.name or skill.id
    about = override.get("description") or skill.description
    text = f"{title}, a skill of the remote agent {outbound.name}. {about}".strip()
    return text if len(text) <= MAX_DESCRIPTION else text[: MAX_DESCRIPTION - 1] + "…"


def _prefix(outbound: Outbound) -> str:
    return outbound.tool_prefix or _readable(outbound.name) or outbound.id


def _readable(*names: str) -> str:
    """The first of them that can be written in the characters of a tool's name, or nothing."""
    for name in names:
        if not name.isascii():
            letters = unicodedata.normalize("NFKD", name)  # é becomes e and an accent
            name = "".join(one for one in letters if not unicodedata.combining(one))
            name = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_-")
        if name:
            return re.sub("[^A-Za-z0-9_-]", "_", name)
    return ""


def _free_prefix(live: Memory, outbound: Outbound) -> str:
    """Chosen once, when it gets its name, so that no other outbound's coming or going renames its tools."""
    taken = {_prefix(one)[:_PREFIX_LENGTH] for one in live.all(Outbound) if one.id != outbound.id}
    own = _readable(outbound.name)
    wanted = own or outbound.id
    numbered = (f"{wanted[: _PREFIX_LENGTH - 5]}_{number}" for number in itertools.count(2))
    free = next(one for one in itertools.chain([wanted], numbered) if one[:_PREFIX_LENGTH] not in taken)
    return "" if free == own else free


def _refuse_typo(field: str, name: str, known: list[str], cure: str) -> None:
    """Refuses an unknown name that is nearly a known one. Any other may be created later."""
    if name and name not in known and (hint := did_you_mean(name, known, cutoff=0.75)):
        raise BadRequest(f"{field}: there is no {field} {quoted(name)}.{hint} If not, {cure}.", field=field)


def _checked(live: Memory, outbound: Outbound, before: Outbound | None) -> Outbound:
    check_url(outbound.card_url)
    if outbound.endpoint:
        check_url(outbound.endpoint, "endpoint")
    if not before or outbound.name != before.name:
        outbound = replace(outbound, tool_prefix=_free_prefix(live, outbound))
    if not before or outbound.project != before.project:
        _refuse_typo("project", outbound.project, [one.name for one in live.all(Project)], "create it first")
    if not before or outbound.preset != before.preset:
        _refuse_typo(
            "preset", outbound.preset, [one.name for one in live.all(PresetRow)], "start its agent first"
        )
    credentials.check_name(outbound.token_name, "bearerTokenEnv")
    if outbound.project:
        for field, kind, value in (
            ("project", "project name", outbound.project),
            ("name", "member name", outbound.name),
        ):
            try:
                mesh.check_name(kind, value)  # type: ignore[arg-type]
            except BadRequest as error:
                raise BadRequest(f"{field}: {error}", field=field) from None
        place = outbound.project, outbound.name
        if any((one.project, one.name) == place and one.id != outbound.id for one in live.all(Outbound)):
            raise Conflict(f"name: another outbound is {outbound.name!r} in that project.", field="name")
    return outbound
