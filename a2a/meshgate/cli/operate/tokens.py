"""`meshgate token`."""

from typing import Any

import click

from meshgate.cli.operate import durations
from meshgate.cli.operate.control import Control, View, camel, controlling, id_of, names_in
from meshgate.cli.operate.tables import table, when

_tokens = table(
    {
        "TOKEN": lambda one: one["name"],
        "CREATED": lambda one: when(one["createdAt"]),
        "EXPIRES": lambda one: one.get("expiresAt") and when(one["expiresAt"]),
        "FOR": lambda one: _uses(one),
    },
    "No tokens yet. Make one with: meshgate token create NAME --inbound ID",
)


def _uses(row: View) -> str:
    named = [f"{kind} {name}" for kind in ("inbound", "project") for name in row[f"{kind}s"]]
    named += [scope for scope in ("worker", "tools", "metrics", "answer") if row.get(scope)]
    named += [f"group {name}" for name in row.get("groups", ())]
    named += [
        form.format(row[key]) for key, form in (("member", "as {}"), ("rpm", "{} a minute")) if row.get(key)
    ]
    return ", ".join(named)


@click.group()
def token() -> None:
    """Say who may do what."""


@token.command()
@click.argument("name")
@click.option(
    "--inbound",
    "inbounds",
    metavar="ID",
    multiple=True,
    callback=names_in("inbounds"),
    help="It may call this inbound.",
)
@click.option("--project", "projects", metavar="NAME", multiple=True, help="It may use this project.")
@click.option("--worker", is_flag=True, help="It may run agents.")
@click.option("--tools", is_flag=True, help="It may call the outbounds' tools.")
@click.option("--metrics", is_flag=True, help="It may read /metrics.")
@click.option("--answer", is_flag=True, help="It may answer questions, and do nothing else.")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="Its holder is in this group.")
@click.option("--as", "member", metavar="NAME", help="This mesh name and its mailbox are its alone.")
@click.option("--rpm", type=click.IntRange(1), metavar="N", help="It may make so many calls a minute.")
@click.option(
    "--expires", "expires_in_ms", metavar="TIME", callback=durations.in_ms, help="Such as 12h or 90d."
)
@controlling
def create(control: Control, **fields: Any) -> None:
    """Make a token, and print it: this once, and alone on standard output."""
    answer = control.act("token.create", **camel(fields))
    if not control.as_json:
        click.echo(answer["message"], err=True)
    control.show(answer, lambda _: [answer["token"]])


@token.command("list")
@controlling
def list_tokens(control: Control) -> None:
    """List the tokens, by name."""
    control.show(control.read("tokens"), _tokens)


@token.command()
@id_of("tokens", "name")
@controlling
def revoke(control: Control, name: str) -> None:
    """End a token, and the sockets that it opened."""
    control.do("token.revoke", name=name)
