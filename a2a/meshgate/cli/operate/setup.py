"""`meshgate export` and `meshgate apply`."""

from collections.abc import Iterator
from typing import BinaryIO

import click

from meshgate.cli.mesh.transcript import say_json
from meshgate.cli.operate.control import Control, View, controlling
from meshgate.errors import BadRequest, MeshgateError


@click.command()
@controlling
def export(control: Control) -> None:
    """Print the inbounds, outbounds, projects and tokens' grants as TOML, with no secret."""
    answer = control.read("setup")
    if control.as_json:
        return say_json(answer)
    return click.echo(answer["text"].encode(), nl=False)  # TOML is UTF-8, whatever the terminal is


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@controlling
def apply(control: Control, file: BinaryIO, dry_run: bool) -> None:
    """Make the hub's set-up what FILE says. It removes nothing, and a wrong file changes nothing."""
    try:
        text = file.read().decode("utf-8-sig")
        answer = control.act("setup.apply", text=text, dryRun=dry_run)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise MeshgateError(f"{file.name}: Line {line} is not UTF-8. Save the file again as UTF-8.") from None
    except BadRequest as error:
        raise MeshgateError(f"{file.name}: {error} Nothing was changed.") from None
    control.show(answer, _report)


def _report(answer: View) -> Iterator[str]:
    for one in answer["changes"]:
        name = f"{one['kind']} {one['id']}"
        yield f"+ {name}" if one["created"] else f"~ {name}: {', '.join(one['keys'])}"
    yield answer["message"]
    for name, secret in answer["tokens"].items():
        yield f"The new token {name}, shown only now: {secret}"
    yield from answer["needed"]
    if answer["leftOut"]:
        yield "Not in the file, and kept: " + ", ".join(
            f"{one['kind']} {one['id']}" for one in answer["leftOut"]
        )
