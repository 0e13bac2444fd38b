"""`meshgate outbound`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from meshgate.cli import options
from meshgate.cli.context import in_slash_line
from meshgate.cli.operate import control as shared
from meshgate.cli.operate.control import Control, View, camel, controlling
from meshgate.cli.operate.tables import cell, fields, short, table, when
from meshgate.errors import BadRequest, MeshgateError, NotFound
from meshgate.wire.text import did_you_mean, quoted

outbound_id = shared.id_of("outbounds", callback=shared.names_in("outbounds"))
as_table = table(
    {
        "OUTBOUND": lambda one: one["id"],
        "STATE": lambda one: one["state"],
        "TOOLS": lambda one: f"{one['toolCount']}/{one['skillCount']}",
        "CARD": lambda one: one["agentCardUrl"],
        "LAST ERROR": lambda one: one.get("lastError"),
    },
    "No outbounds yet. Add a remote agent with: meshgate outbound create CARD_URL",
)
_skills = table(
    {
        "SKILL": lambda skill: skill["id"],
        "TOOL": lambda skill: skill.get("tool") if skill.get("enabled", True) else "(disabled)",
        "DESCRIPTION": lambda skill: short(skill.get("description"), 80),
    },
    "Its card lists no skills.",
)
_TO_DISCOVER = ("agentCardUrl", "token", "headers", "oauth", "endpoint", "extensions", "verifyCard")
_how_to_call = shared.stacked(
    shared.token_option,
    options.headers,
    click.option("--endpoint", metavar="URL", help="Call this URL, in place of the one on its card."),
    click.option("--extension", "extensions", multiple=True, metavar="URI", help="Activate it; repeatable."),
    click.option(
        "--verify-card",
        metavar="FILE",
        help="Its card must be signed by a public key in this PEM or JWK file.",
    ),
    click.option("--oauth-token-url", metavar="URL", help="Get tokens there, by OAuth 2 client credentials."),
    click.option("--oauth-client-id", metavar="ID"),
    click.option(
        "--oauth-client-secret", metavar="SECRET", envvar="MESHGATE_OAUTH_CLIENT_SECRET", show_envvar=True
    ),
    click.option("--oauth-scope", metavar="SCOPES"),
    click.option("--oauth-audience", metavar="NAME"),
)
_fields = shared.stacked(
    _how_to_call,
    click.option(
        "--token-env", "bearer_token_env", metavar="NAME", help="The hub's variable that holds its token."
    ),
    click.option("--project", help="Also make it a member of this project."),
    click.option("--timeout-ms", type=int, help="For one call. Default: the setting default_timeout_ms."),
)


@click.group()
def outbound() -> None:
    """Use remote A2A agents as tools."""


@outbound.command("list")
@controlling
def list_outbounds(control: Control) -> None:
    """List the outbounds."""
    control.show(control.read("outbounds"), as_table)


@outbound.command()
@outbound_id
@controlling
def get(control: Control, id: str) -> None:
    """Show one, with its skills and their tools."""
    control.show(_row(control, id), _described)


@outbound.command()
@click.argument("agent_card_url", metavar="CARD_URL")
@_how_to_call
@controlling
def discover(control: Control, **given: Any) -> None:
    """Have the hub read a card, and store nothing."""
    control.show(
        control.act("outbound.discover", **_request(given)), lambda answer: _preview(answer["preview"])
    )


@outbound.command()
@click.argument("agent_card_url", metavar="CARD_URL")
@click.argument("name", required=False)
@click.argument("preset", required=False)
@_fields
@click.option("--disabled", is_flag=True, help="Store it without connecting.")
@controlling
def create(control: Control, name: str | None, disabled: bool, **given: Any) -> None:
    """Add a remote agent, and connect to it.

    NAME is by default the one on its card. With PRESET, only that agent gets its tools.
    """
    name = name or _name_on_card(control, given)
    _check_connected(control.do("outbound.create", name=name, enabled=not disabled, **_request(given)))


@outbound.command()
@outbound_id
@click.option("--name")
@click.option("--url", "agent_card_url", metavar="CARD_URL")
@click.option("--preset", help="Only this agent gets its tools.")
@_fields
@controlling
def update(control: Control, **given: Any) -> None:
    """Change an outbound. What is not given stays, and an empty value means the default."""
    _check_connected(control.do("outbound.update", **_request(given)))


@outbound.command()
@outbound_id
@click.argument("skill")
@click.option("--enable/--disable", "enabled", default=None, help="Whether it is a tool.")
@click.option("--name", help="What models are told that it is called. Empty: as on the card.")
@click.option("--description", help="What models are told that it does. Empty: as on the card.")
@controlling
def skill(control: Control, id: str, skill: str, enabled: bool | None, **override: str | None) -> None:
    """Switch one of its skills on or off, or describe it otherwise."""
    row = _row(control, id)
    disabled, overrides = set(row["disabledSkills"]), row["skillOverrides"]
    known = [one["id"] for one in row["skills"]]
    if skill not in (*known, *disabled, *overrides):
        raise NotFound(f"The outbound {id} has no skill {quoted(skill)}.{did_you_mean(skill, known)}")
    if enabled is not None:
        disabled = disabled - {skill} if enabled else disabled | {skill}
    wanted = overrides.pop(skill, {}) | {key: value for key, value in override.items() if value is not None}
    if any(wanted.values()):
        overrides[skill] = wanted
    control.do("outbound.update", id=id, disabledSkills=sorted(disabled), skillOverrides=overrides)


def _row(control: Control, wanted: str) -> View:
    rows: dict[str, View] = {one["id"]: one for one in control.read("outbounds")}
    if wanted not in rows:
        raise NotFound(f"There is no outbound {quoted(wanted)}.{did_you_mean(wanted, rows, cutoff=0.4)}")
    return rows[wanted]


def _request(given: dict[str, Any]) -> dict[str, Any]:
    """The options as an action's fields."""
    oauth = {name.removeprefix("oauth_"): value for name, value in given.items() if name.startswith("oauth_")}
    rest = {name: value for name, value in given.items() if not name.startswith("oauth_")}
    rest["headers"] = given["headers"] or None
    rest["extensions"] = list(filter(None, given["extensions"])) if given["extensions"] else None
    rest["verify_card"] = given["verify_card"] and _keys_in(given["verify_card"])
    if oauth["token_url"] is not None:
        return camel(rest) | {"oauth": {name: value or "" for name, value in camel(oauth).items()}}
    if oauth["client_id"] or oauth["scope"] or oauth["audience"]:
        raise click.UsageError(
            "The --oauth options go together: give at least the token URL and the client id."
        )
    return camel(rest)


def _keys_in(file: str) -> str:
    if in_slash_line():
        raise click.UsageError("--verify-card reads a file, so it cannot be used in an /a2a line.")
    try:
        return Path(file).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise BadRequest(f"Cannot read the keys in {quoted(file, 200)}: {error}") from None


def _name_on_card(control: Control, given: dict[str, Any]) -> str:
    wanted = {name: value for name, value in _request(given).items() if name in _TO_DISCOVER}
    return cell(control.act("outbound.discover", **wanted)["preview"]["name"])[:100] or "remote"


def _check_connected(answer: View) -> None:
    if answer.get("warning"):
        raise MeshgateError(
            f"It is stored, but not connected. Mend that, then: outbound refresh {answer['id']}"
        )


def _described(row: View) -> Iterator[str]:
    token = row.get("bearerTokenEnv")
    yield from fields(
        {
            "Outbound": f"{row['id']} ({row['name']})",
            "State": row["state"],
            "Last error": row.get("lastError"),
            "Card": row["agentCardUrl"],
            "Read at": "lastCardAt" in row and when(row["lastCardAt"]),
            "Version": row.get("agentVersion"),
            "Token": token and f"{token} ({row['tokenState']})",
            "Endpoint": row.get("endpoint"),
            "Headers": ", ".join(row.get("headerNames", ())),
            "OAuth": "oauth" in row and "{clientId} at {tokenUrl}".format_map(row["oauth"]),
            "Extensions": ", ".join(row.get("extensions", ())),
            "Signature": row.get("verifyCard") and "checked",
            "Preset": row.get("preset"),
            "Project": row.get("project"),
            "Timeout": f"{row['timeoutMs']} ms",
        }
    )
    skills = [one | row["skillOverrides"].get(one["id"], {}) for one in row["skills"]]
    yield from ("", *_skills(skills))


def _preview(card: View) -> Iterator[str]:
    yield from fields({key.title(): card.get(key) for key in ("name", "version", "description", "endpoint")})
    if card.get("tokenWithheld"):
        yield "Its endpoint is on another origin, so no credentials go there. To trust it, add --endpoint."
    elif card.get("wantsToken"):
        yield "Its card asks for credentials."
    yield from ("", *_skills(card["skills"]))


shared.action_by_id(outbound, "enable", "Connect, and offer its tools.", outbound_id)
shared.action_by_id(outbound, "disable", "Withdraw its tools, and keep everything.", outbound_id)
shared.action_by_id(outbound, "refresh", "Read its card again.", outbound_id)
shared.action_by_id(outbound, "remove", "Remove it and its token.", outbound_id)
shared.token_commands(outbound, outbound_id)
