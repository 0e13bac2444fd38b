"""`meshgate token`."""

from typing import Any

import click

from meshgate.cli.operate.control import Control, View, controlling, id_of, names_in
from meshgate.cli.operate.tables import table, when

_tokens = table(
    {
        "TOKEN": lambda one: one["name"],
        "CREATED": lambda one: when(one["createdAt"]),
        "FOR": lambda one: _uses(one),
    },
    "No tokens yet. Make one with: meshgate token create NAME --inbound ID",
)


def _uses(row: View) -> str:
    named = [f"{kind} {name}" for kind in ("inbound", "project") for name in row[f"{kind}s"]]
    return ", ".join([*named, *(scope for scope in ("worker", "tools", "metrics") if row[scope])])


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
@controlling
def create(control: Control, **fields: Any) -> None:
    """Make a token, and print it: this once, and alone on standard output."""
    answer = control.act("token.create", **fields)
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
