"""`meshgate mcp`."""

import os
import signal
from contextlib import nullcontext, suppress
from importlib.util import find_spec

import click

from meshgate.cli.mesh import commands
from meshgate.client.hub import DEFAULT_PROJECT, Hub
from meshgate.client.mesh.member import Member
from meshgate.errors import HubUnreachable, SetupError
from meshgate.wire.text import printable


@click.command()
@click.argument("project", default=DEFAULT_PROJECT)
@click.option("--as", "name", metavar="NAME", help="The assistant's name in the project.")
@click.option(
    "--inbound",
    "inbounds",
    multiple=True,
    metavar="ID",
    help="An inbound whose skills it gets as tools; several may be given. With it, --as may be left out.",
)
@click.option(
    "--allow",
    "folders",
    multiple=True,
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="A folder whose files it may attach; several may be given. Default: the working folder.",
)
@commands.attachments
@commands.on_hub
def mcp(
    hub: Hub,
    project: str,
    name: str | None,
    inbounds: tuple[str, ...],
    folders: tuple[str, ...],
    attachments: str | None,
) -> None:
    """Give a coding assistant the mesh and the hub's skills, over MCP on standard input and output."""
    if name is None and not inbounds:
        raise click.UsageError("Give --as NAME for the mesh, --inbound ID for an agent's skills, or both.")
    if not find_spec("mcp"):
        raise SetupError("This command needs meshgate's mcp extra. Install it with: pip install 'mcp>=2'")
    from meshgate.cli.mcp.assistant import Assistant
    from meshgate.cli.mcp.hub_skills import HubRequest

    if inbounds:
        with suppress(HubUnreachable):
            HubRequest(hub.api, inbounds).list_tools()  # which refuses an id that is wrong
    with nullcontext() if name is None else _join(hub, project, name, attachments) as member:

        def leave(number: int, _: object) -> None:
            if member:
                member.close()
            os._exit(128 + number)  # the SDK's thread that reads standard input cannot be stopped

        signal.signal(signal.SIGTERM, leave)
        signal.signal(signal.SIGINT, leave)
        Assistant(hub.api, inbounds, member, folders or None).serve()


def _join(hub: Hub, project: str, name: str, attachments: str | None) -> Member:
    """An assistant starts its servers once, so a hub that is down must not end this one."""
    try:
        return hub.join(project, name, acknowledge="taken", attachments_dir=attachments)
    except HubUnreachable as error:
        click.echo(f"meshgate: {printable(str(error))} Still trying.", err=True)
        return hub.join(project, name, acknowledge="taken", attachments_dir=attachments, wait=False)
