"""The mesh's commands."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from meshgate.cli import options
from meshgate.cli.context import hub_api, in_slash_line
from meshgate.cli.mesh.transcript import as_row, columns, say, say_json, shown
from meshgate.client.hub import DEFAULT_PROJECT, Hub
from meshgate.errors import BadRequest, DeliveryFailed, HubUnreachable, NotFound, Timeout, Unavailable
from meshgate.wire.mesh import MAX_CONTENT_BYTES, Message
from meshgate.wire.text import iso, quoted

if TYPE_CHECKING:
    from meshgate.client.mesh.outbox import Sent

_OUTCOME_SECONDS = 2.0
_FOLLOW_SECONDS = 0.3
_MAX_PAGE = 500

as_name = click.option("--as", "name", metavar="NAME", help="Your name there. Default: your user name.")
attachments = click.option(
    "--attachments", type=click.Path(file_okay=False), metavar="DIR", help="Keep the files that arrive here."
)


def on_hub(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --hub and --home, and passes the `Hub` that they name first."""

    @options.hub
    @options.home
    def run(hub_url: str | None, home: str | None, **arguments: Any) -> None:
        command(Hub.over(hub_api(hub_url, home)), **arguments)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run


@click.command()
@options.as_json
@on_hub
def hub(hub: Hub, as_json: bool) -> None:
    """Show which hub this is, and since when it runs."""
    meta = hub.meta()
    if as_json:
        return say_json(meta)
    started = meta.get("startedAt")
    since = iso(started * 1000) if isinstance(started, int) else started
    return say(f"{hub.url}: protocol {meta.get('protocolVersion')}, pid {meta.get('pid')}, up since {since}")


@click.group()
def project() -> None:
    """Create, list and delete projects."""


@project.command()
@click.argument("name")
@click.option("--display-name", help="A longer name, for people.")
@click.option("--description")
@options.as_json
@on_hub
def create(hub: Hub, name: str, display_name: str | None, description: str | None, as_json: bool) -> None:
    """Create a project."""
    made = hub.create_project(name, display_name=display_name, description=description)
    return say_json(made) if as_json else say(f"Created the project {made.name}.")


@project.command("list")
@options.as_json
@on_hub
def list_projects(hub: Hub, as_json: bool) -> None:
    """List the projects."""
    projects = hub.projects()
    if as_json:
        return say_json(projects)
    about = {one.name: ": ".join(filter(None, [one.display_name, one.description])) for one in projects}
    return say(columns(about) or "No projects yet. Make one with: project create NAME")


@project.command()
@click.argument("name")
@options.as_json
@on_hub
def delete(hub: Hub, name: str, as_json: bool) -> None:
    """Delete a project and all its history."""
    if not hub.delete_project(name):
        raise NotFound(f"There is no project {quoted(name)}. See: project list")
    return say_json({"deleted": True}) if as_json else say(f"Deleted the project {name} and its history.")


@click.command()
@click.argument("project", default=DEFAULT_PROJECT)
@as_name
@attachments
@on_hub
def connect(hub: Hub, project: str, name: str | None, attachments: str | None) -> None:
    """Join a project, as a live chat."""
    from meshgate.cli.mesh.chat import Chat

    Chat(hub, attachments).run(project, name)


@click.command()
@click.argument("project")
@click.argument("text")
@click.option("--to", metavar="NAME", help="One member. Default: everyone who is present.")
@as_name
@click.option("--file", "files", multiple=True, metavar="PATH", help="Attach a file; up to 8.")
@click.option("--reply-to", metavar="REF", help="The message that this answers, such as main:4.")
@click.option("--skill", default="", metavar="ID", help="The skill of that agent to use.")
@click.option("--queue", is_flag=True, help="Keep it in the member's mailbox if they are away.")
@click.option("--id", "message_id", help="With an id of your own, sending again delivers nothing twice.")
@click.option("--ask", is_flag=True, help="Wait for the reply, and print it.")
@attachments
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=60,
    metavar="SECONDS",
    help="Default: 60.",
)
@options.as_json
@on_hub
def send(
    hub: Hub,
    project: str,
    text: str,
    to: str | None,
    name: str | None,
    skill: str,
    queue: bool,
    ask: bool,
    attachments: str | None,
    as_json: bool,
    **details: Any,
) -> None:
    """Send TEXT in a project. For standard input, write -."""
    if to is None and (ask or queue or skill):
        raise click.UsageError("--ask, --queue and --skill need --to NAME.")
    text = _standard_input() if text == "-" else text
    with hub.join(project, name, acknowledge="taken", attachments_dir=attachments) as me:
        if to is None:
            _report(me.broadcast(text, **details), as_json)
        elif not ask:
            _report(me.send(to, text, queue=queue, skill=skill, **details), as_json)
        else:
            reply = me.ask(to, text, queue=queue, skill=skill, **details)
            say_json(as_row(reply.wire)) if as_json else say(reply.text)
            for file in reply.files:
                where = f"is in {file.path}" if attachments else "was not kept: use --attachments DIR"
                click.echo(f"{quoted(file.name)} {where}", err=True)
            if reply.is_question:
                click.echo(f"To answer, add: --reply-to {reply.ref}", err=True)


@click.command()
@click.argument("project", default=DEFAULT_PROJECT)
@options.as_json
@on_hub
def peers(hub: Hub, project: str, as_json: bool) -> None:
    """List who is in a project, and who has mail waiting."""
    roster = hub.roster(project)
    present = {peer.name for peer in roster.peers}
    names = sorted(present | roster.mailboxes.keys())
    if as_json:
        return say_json(
            [
                {"name": name, "present": name in present, "waiting": roster.mailboxes.get(name, 0)}
                for name in names
            ]
        )
    notes = {name: [] if name in present else ["away"] for name in names}
    for name, count in roster.mailboxes.items():
        notes[name].append(f"{count} waiting")
    return say(columns({name: ", ".join(note) for name, note in notes.items()}) or f"Nobody is in {project}.")


@click.command()
@click.argument("project", default=DEFAULT_PROJECT)
@click.option("--before", metavar="REF", help="Only messages before this one, such as main:40.")
@click.option("--after", metavar="REF", help="Only messages after this one.")
@click.option("--limit", type=click.IntRange(1, _MAX_PAGE), default=50, show_default=True)
@click.option("--from", "sender", metavar="NAME", help="Only this member's messages.")
@click.option("--search", metavar="TEXT", help="Only messages that contain this.")
@click.option("--follow", is_flag=True, help="Keep printing new ones; with --json, one object a line.")
@options.as_json
@on_hub
def history(hub: Hub, project: str, follow: bool, as_json: bool, **query: Any) -> None:
    """Print a project's messages, oldest first."""
    if follow and (query["before"] or in_slash_line()):
        raise click.UsageError("--follow cannot go with --before, or in an /a2a line.")
    if follow:
        with suppress(KeyboardInterrupt):
            for message in _followed(hub, project, **query):
                say_json(as_row(message)) if as_json else say(shown(message))
    elif as_json:
        say_json([as_row(message) for message in hub.page(project, **query)])
    else:
        say("\n".join(map(shown, hub.page(project, **query))) or "No messages.")


def _followed(hub: Hub, project: str, *, after: str | None, limit: int, **filters: Any) -> Iterator[Message]:
    """Reads by cursor, so it takes no name, and misses nothing while the hub restarts."""
    read = partial(hub.page, project, **filters)
    page = read(after=after, limit=limit)
    while True:
        yield from page
        after = page[-1].message_ref if page else after
        time.sleep(0 if page else _FOLLOW_SECONDS)
        try:
            page = read(after=after, limit=_MAX_PAGE)
        except (HubUnreachable, Unavailable, Timeout):
            page = []


def _standard_input() -> str:
    try:
        return sys.stdin.read(MAX_CONTENT_BYTES + 1).removesuffix("\n")
    except UnicodeDecodeError:
        raise BadRequest("Standard input is not text. Attach it with --file.") from None


def _report(sent: "Sent", as_json: bool) -> None:
    known = sent.outcomes
    with suppress(Timeout):
        known = sent.wait(_OUTCOME_SECONDS)
    outcomes = {name: known.get(name, "pending") for name in sent.recipients}
    if as_json:
        say_json({"messageRef": sent.ref, "messageId": sent.message_id, "outcomes": outcomes})
    else:
        told = ", ".join(f"{name} ({status})" for name, status in outcomes.items())
        say(f"Sent {sent.ref} to {told or 'nobody: no one else is there'}.")
    if sent.to and outcomes.get(sent.to) in ("failed", "disconnected"):
        raise DeliveryFailed(f"{sent.to} did not take it: {sent.errors.get(sent.to, 'they left first')}")
