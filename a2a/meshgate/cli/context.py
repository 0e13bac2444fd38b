"""The hub that a command talks to."""

import click

from meshgate.client.http.hub_api import HubApi


def hub_api(url: str | None, home: str | None) -> HubApi:
    """The one that the options name; or, in an `/a2a` line, the front end's own."""
    given = click.get_current_context().find_object(HubApi)
    if given and (url or home):
        raise click.UsageError("--hub and --home cannot be used in an /a2a line.")
    return given or HubApi(url, home=home)


def in_slash_line() -> bool:
    """If so, the command must end by itself, and must not read standard input."""
    return click.get_current_context().find_object(HubApi) is not None
