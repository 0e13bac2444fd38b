"""`meshgate worker`."""

import functools
import math

import click

from meshgate.cli import options

_YEAR = 365 * 86_400


@click.command()
@click.argument("agents", nargs=-1, required=True)
@click.option(
    "--drain",
    type=click.FloatRange(0, _YEAR),
    metavar="SECONDS",
    help="How long to finish running turns after SIGTERM or Ctrl-C. Default: the setting drain_ms, 600 s.",
)
@options.hub
@options.home
def worker(agents: tuple[str, ...], drain: float | None, hub_url: str | None, home: str | None) -> None:
    """Run agents for a hub, on any machine.

    Each of AGENTS is a file or package.module[:name]. For another machine's hub, put a token from
    `meshgate token create NAME --worker` in MESHGATE_TOKEN.
    """
    from meshgate import settings
    from meshgate.agents import loader
    from meshgate.agents.supervision import process
    from meshgate.client.http.hub_api import HubApi

    if drain is not None and math.isnan(drain):
        raise click.BadParameter("Give a number of seconds.", param_hint="--drain")
    hub = HubApi(hub_url, home=home)
    seconds = settings.load(hub.home).drain_ms / 1000 if drain is None else drain
    process.prepare()
    loaded = loader.load(agents)
    announce = functools.cache(lambda: process.log.info("Serving %s.", ", ".join(loaded)))
    process.work(loaded, hub, seconds, announce)
