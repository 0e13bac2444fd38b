"""`meshgate worker`."""

import math
import sys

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
    from meshgate.agents.supervision.messages import Orders
    from meshgate.agents.supervision.supervisor import Supervisor, say
    from meshgate.home import Home

    if drain is not None and math.isnan(drain):
        raise click.BadParameter("Give a number of seconds.", param_hint="--drain")
    place = Home(home)
    chosen = settings.load(place)
    seconds = chosen.drain_ms / 1000 if drain is None else drain
    orders = Orders(sources=list(agents), home=str(place.path), drain_seconds=seconds, hub_url=hub_url)
    supervisor = Supervisor(
        orders, chosen.wedged_worker_ms / 1000, on_ready=lambda names: say(f"Serving {', '.join(names)}.")
    )
    sys.exit(supervisor.run())
