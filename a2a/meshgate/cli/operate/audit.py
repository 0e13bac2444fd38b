"""`meshgate audit`."""

from datetime import UTC, datetime, timedelta
from typing import Any

import click

from meshgate.cli.operate import durations
from meshgate.cli.operate.control import Control, camel, controlling
from meshgate.cli.operate.tables import short, table, when

_entries = table(
    {
        "WHEN": lambda one: when(one["at"]),
        "CALLER": lambda one: one.get("caller"),
        "WHAT": lambda one: one["kind"],
        "WHERE": lambda one: one.get("serverId"),
        "FROM": lambda one: one.get("source"),
        "DETAIL": lambda one: short(one.get("method") or one.get("detail")),
        "TASK": lambda one: one.get("taskId"),
    },
    "The audit has no such entry.",
)


def _moment(context: click.Context, option: click.Parameter, given: str | None) -> str | None:
    """A date, a local time, or so long ago."""
    if given is None:
        return None
    try:
        return datetime.fromisoformat(given).astimezone(UTC).isoformat()
    except ValueError:
        try:
            ago = timedelta(milliseconds=durations.in_ms(context, option, given) or 0)
            return (datetime.now(UTC) - ago).isoformat()
        except (click.BadParameter, OverflowError):
            raise click.BadParameter(
                "write a time such as 2027-01-31 09:00, or an age such as 12h."
            ) from None


@click.command()
@click.option("--caller", metavar="WHO", help="A token's name, a user's name, user:SUB or an address.")
@click.option("--inbound", "--outbound", "server_id", metavar="ID", help="Only of this inbound or outbound.")
@click.option("--task", "task_id", metavar="ID", help="Only of this task.")
@click.option("--kind", help="Only kinds that begin so, such as token or inbound.request.")
@click.option("--since", metavar="TIME", callback=_moment, help="Such as 12h, or 2027-01-31.")
@click.option("--before", metavar="TIME", callback=_moment, help="In the same forms.")
@click.option("--limit", type=click.IntRange(1), default=200, show_default=True, help="How many to show.")
@controlling
def audit(control: Control, **wanted: Any) -> None:
    """List who called what, and what operators did, newest first."""
    control.show(control.read("audit", **camel(wanted)), _entries)
