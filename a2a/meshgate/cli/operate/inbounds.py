"""`meshgate inbound`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from meshgate.cli.operate import control as shared
from meshgate.cli.operate.control import Control, View, camel, controlling
from meshgate.cli.operate.tables import content, table
from meshgate.errors import MeshgateError
from meshgate.wire import states

TEST_SECONDS = 3600.0

inbound_id = shared.id_of("inbounds", callback=shared.names_in("inbounds"))
as_table = table(
    {
        "INBOUND": lambda one: one["id"],
        "PRESET": lambda one: one.get("preset"),
        "STATE": lambda one: "default" if one["default"] else "enabled" if one["enabled"] else "disabled",
        "ACCESS": lambda one: _access(one),
        "CARD": lambda one: one["cardUrl"],
    },
    "No inbounds yet. An agent gets one when a worker first offers it: meshgate worker AGENTS.py",
)
_fields = shared.stacked(
    click.option("--version", help="The version on its card. Default: the preset's."),
    click.option("--path", "endpoint_path", metavar="PATH", help="Its endpoint. Default: /a2a/ID."),
    shared.token_option,
    click.option(
        "--token-env", "auth_token_env", metavar="NAME", help="The hub's variable that holds its token."
    ),
    click.option("--public/--no-public", default=None, help="While it has no token, let anyone call it."),
    click.option("--trace/--no-trace", default=None, help="Report tool calls to callers that ask."),
    click.option(
        "--allow",
        metavar="WHO",
        multiple=True,
        callback=lambda _context, _parameter, given: [who for who in given if who] if given else None,
        help="user:SUB, group:NAME or *: who may call it with a JWT. It replaces the list; '' empties it.",
    ),
    click.option("--default", is_flag=True, help="Serve its card at the hub's well-known address."),
)


def _access(row: View) -> str:
    if row["tokenState"] == "none":
        return "public" if row["public"] else "trusted callers"
    return f"closed: {row['authTokenEnv']} is not set" if row["tokenState"] == "missing" else "token"


@click.group()
def inbound() -> None:
    """Publish presets as A2A agents."""


@inbound.command("list")
@controlling
def list_inbounds(control: Control) -> None:
    """List the inbounds."""
    control.show(control.read("inbounds"), as_table)


@inbound.command()
@inbound_id
@controlling
def card(control: Control, id: str) -> None:
    """Print its agent card."""
    control.show(control.read("card", id=id), lambda card: [json.dumps(card, indent=2)])


@inbound.command()
@click.argument("name")
@click.argument("preset", required=False)
@click.argument("description", nargs=-1)
@_fields
@click.option("--disabled", is_flag=True, help="Store it without serving it.")
@controlling
def create(control: Control, description: tuple[str, ...], disabled: bool, **fields: Any) -> None:
    """Create an inbound.

    PRESET is one of `meshgate presets`, by default the first, or mesh:PROJECT/NAME for a mesh member.
    """
    control.do("inbound.create", description=" ".join(description), enabled=not disabled, **camel(fields))


@inbound.command()
@inbound_id
@click.option("--name")
@click.option("--preset")
@click.option("--description")
@_fields
@controlling
def update(control: Control, **fields: Any) -> None:
    """Change an inbound. What is not given stays, and an empty value means the default."""
    control.do("inbound.update", **camel(fields))


@inbound.command()
@inbound_id
@click.argument("text")
@click.option("--skill", metavar="ID", help="The skill to use.")
@click.option("--context", "context_id", metavar="ID", help="Go on with this conversation.")
@controlling
def test(control: Control, **fields: Any) -> None:
    """Run one task on it, past its token and the rate limit."""
    answer = control.act("inbound.sendTest", TEST_SECONDS, **camel(fields))
    task = answer["task"]
    control.show(answer, lambda _: _result(task))
    if task["status"]["state"] in states.UNSUCCESSFUL:
        raise MeshgateError(f"The task did not succeed. See: meshgate task get {task['id']}")


def _result(task: View) -> Iterator[str]:
    said = [*task.get("artifacts", ()), *filter(None, [task["status"].get("message")])]
    yield from (content(one.get("parts", ())) for one in said)
    yield f"Task {task['id']} is {states.plain(task['status']['state'])}, in the context {task['contextId']}."


shared.action_by_id(inbound, "enable", "Serve it.", inbound_id)
shared.action_by_id(inbound, "disable", "Stop serving it, and keep everything.", inbound_id)
shared.action_by_id(inbound, "remove", "Remove it and its token. Its tasks are kept.", inbound_id)
shared.token_commands(inbound, inbound_id)
