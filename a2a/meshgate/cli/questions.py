"""`meshgate questions` and `meshgate answer`."""

from urllib.parse import quote

import click
import msgspec

from meshgate.cli import options
from meshgate.cli.context import hub_api
from meshgate.wire.text import printable


@click.command()
@options.as_json
@options.hub
@options.home
def questions(as_json: bool, hub_url: str | None, home: str | None) -> None:
    """List the questions that your token may answer."""
    found = msgspec.json.decode(hub_api(hub_url, home).get("/v1/questions"))["questions"]
    if as_json:
        click.echo(msgspec.json.encode(found))
    elif not found:
        click.echo("No question waits for this token. The token is taken from MESHGATE_TOKEN.")
    for one in () if as_json else found:
        click.echo(f"{one['id']}  {one['agent']} asked at {one['askedAt']}")
        click.echo("".join(f"    {line}\n" for line in printable(one["text"]).split("\n")), nl=False)


@click.command()
@click.argument("question_id", metavar="ID")
@click.argument("text")
@options.hub
@options.home
def answer(question_id: str, text: str, hub_url: str | None, home: str | None) -> None:
    """Answer a question, and let its task go on."""
    told = hub_api(hub_url, home).post(f"/v1/questions/{quote(question_id, safe='')}", {"text": text})
    click.echo(f"Answered. The task {msgspec.json.decode(told)['taskId']} goes on.")
