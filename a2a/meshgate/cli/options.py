"""The options that commands share. Those that find the hub are read first, for the callbacks of others."""

import click

home = click.option(
    "--home",
    metavar="DIR",
    is_eager=True,
    help="The hub's folder. Default: MESHGATE_HOME, or the platform's data folder.",
)
hub = click.option(
    "--hub",
    "hub_url",
    metavar="URL",
    is_eager=True,
    help="The hub's address. Default: MESHGATE_HUB, or the home's hub.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _headers(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> dict[str, str]:
    if not all(":" in line for line in lines):
        raise click.BadParameter("Write it as 'Name: value'.")
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


headers = click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    callback=_headers,
    help="A header for the remote agent; repeatable.",
)
