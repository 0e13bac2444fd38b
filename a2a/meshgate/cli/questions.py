"""`meshgate questions` and `meshgate answer`."""

from urllib.parse import quote

import click
import msgspec

from meshgate.cli import options
from meshgate.cli.context import hub_api
from meshgate.cli.mesh.transcript import say, say_json
from meshgate.wire.text import printable


@click.command()
@options.as_json
@options.hub
@options.home
def questions(as_json: bool, hub_url: str | None, home: str | None) -> None:
    """List the questions that your token may answer."""
    found = msgspec.json.decode(hub_api(hub_url, home).get("/v1/questions"))["questions"]
    if as_json:
        return say_json(found)
    for one in found:
        say(f"{one['id']}  {one['agent']} asked at {one['askedAt']}")
        say("\n".join(f"    {line}" for line in printable(one["text"]).split("\n")))
    if not found:
        say("No question waits for this token. The token is taken from MESHGATE_TOKEN.")
    return None


@click.command()
@click.argument("question_id", metavar="ID")
@click.argument("text")
@options.hub
@options.home
def answer(question_id: str, text: str, hub_url: str | None, home: str | None) -> None:
    """Answer a question, and let its task go on."""
    told = hub_api(hub_url, home).post(f"/v1/questions/{quote(question_id, safe='')}", {"text": text})
    click.echo(f"Answered. The task {msgspec.json.decode(told)['taskId']} goes on.")
