"""The gateway's commands, which also work as `/a2a` lines. Those about the hub as a whole are here."""

from collections.abc import Iterator
from operator import itemgetter

import click

from meshgate.cli.operate import inbounds, outbounds
from meshgate.cli.operate.activity import caller, callers, session, sessions, task, tasks
from meshgate.cli.operate.control import Control, View, controlling
from meshgate.cli.operate.inbounds import inbound
from meshgate.cli.operate.outbounds import outbound
from meshgate.cli.operate.tables import fields, short, span, table, when
from meshgate.errors import MeshgateError, Refused
from meshgate.wire import states

__all__ = ["caller", "callers", "inbound", "outbound", "session", "sessions", "task", "tasks"]

_presets = table(
    {
        "PRESET": lambda one: one["id"] + " (default)" * one.get("isDefault", False),
        "WORKERS": lambda one: one["workers"],
        "PROJECT": lambda one: one.get("project"),
        "DESCRIPTION": lambda one: short(one.get("description")),
    },
    "No worker has offered an agent yet. Start one with: meshgate worker AGENTS.py",
)
_workers = table(
    {
        "WORKER": lambda one: one["label"],
        "STATE": lambda one: one["state"],
        "VERSION": lambda one: one["version"],
        "SINCE": lambda one: when(one["since"]),
        "RUNNING/SLOTS": lambda one: ", ".join(
            "{id} {running}/{slots}".format_map(p) for p in one["presets"]
        ),
        "ABANDONED": lambda one: one["abandoned"],
    },
    "No workers. Start one with: meshgate worker AGENTS.py",
)
_queues = table(
    {
        "QUEUE": lambda one: one["preset"],
        "WAITING": lambda one: f"{one['waiting']:,}",
        "OLDEST WAIT": lambda one: span(one["oldestWaitMs"]) if one["waiting"] else None,
        "RUNNING": lambda one: f"{one['running']:,}",
    },
    "No task is waiting or running.",
)
_schedules = table(
    {
        "SCHEDULE": lambda one: one["preset"],
        "CRON": lambda one: f"{one['cron']} ({one['timezone']})",
        "LAST RUN": lambda one: when(one["lastRunAt"]) if "lastRunAt" in one else None,
        "STATE": lambda one: states.plain(one.get("lastState", "")),
        "NEXT RUN": lambda one: when(one["nextRunAt"]) if "nextRunAt" in one else None,
        "SKIPPED": lambda one: one["skipped"],
    },
    "",
)
_servers = table(
    {"INBOUND": lambda one: one["id"]}
    | {
        name.upper(): itemgetter(name)
        for name in ("requests", "created", "completed", "failed", "canceled", "interrupted")
    },
    "No requests since the hub started.",
)


@click.command()
@controlling
def status(control: Control) -> None:
    """Show the hub, its workers, queues, schedules, inbounds and outbounds."""
    brief = {} if control.as_json else {"taskLimit": 1, "sessionLimit": 1}
    try:
        snapshot = control.read(**brief)
    except Refused as refusal:  # what callers are told of damage names no cure
        refusal.args = (control.read("storage").get("damage", str(refusal)),)
        raise
    control.show(snapshot, lambda _: _status(snapshot, control.api.url))


def _status(snapshot: View, url: str) -> Iterator[str]:
    storage, hubs = snapshot["storage"], snapshot["hubs"]
    yield from fields(
        {
            "Hub": f"meshgate {snapshot['version']} at {url}",
            "Hubs": len(hubs) > 1 and ", ".join(hub["label"] for hub in hubs),
            "Storage": f"{storage['kind']}, with {snapshot['taskTotal']:,} tasks",
            "Fault": storage.get("fault"),
            "Damage": storage.get("damage"),
        }
        | _counters(snapshot["metrics"])
    )
    yield from ("", *_workers(snapshot["workers"]))
    yield from ("", *_queues([one for one in snapshot["queues"] if one["waiting"] or one["running"]]))
    yield from ("", *_schedules(snapshot["schedules"])) if snapshot["schedules"] else ()
    yield from ("", *inbounds.as_table(snapshot["inbounds"]))
    yield from ("", *outbounds.as_table(snapshot["outbounds"]))


def _counters(metrics: View) -> dict[str, object]:
    tasks = "{created:,} created, {completed:,} completed, {failed:,} failed, {canceled:,} canceled"
    return {
        "Uptime": span(metrics["uptimeMs"]),
        "Requests": "{requests:,}, and {authFailures:,} refused for their token".format_map(metrics),
        "Tasks": (tasks + "; {avgDurationMs:,} ms on average").format_map(metrics["tasks"]),
        "Outbound": "{calls:,} calls, {errors:,} errors".format_map(metrics["outbound"]),
    }


@click.command()
@controlling
def presets(control: Control) -> None:
    """List the agents that workers have offered."""
    control.show(control.read("presets"), _presets)


@click.command()
@controlling
def workers(control: Control) -> None:
    """List the workers, and how busy they are."""
    control.show(control.read("workers"), _workers)


@click.command()
@controlling
def metrics(control: Control) -> None:
    """Show the counters since the hub started."""
    control.show(control.read("metrics"), _metrics)


def _metrics(metrics: View) -> Iterator[str]:
    yield from fields(_counters(metrics))
    yield from ("", *_servers([counts | {"id": id} for id, counts in metrics["byServer"].items()]))


@click.command()
@click.option("--refresh", is_flag=True, help="Ask again, even if the last answer is recent.")
@controlling
def update(control: Control, refresh: bool) -> None:
    """Check whether the hub has a newer release. It installs nothing."""
    found = control.read("update", refresh=int(refresh))
    control.show(found, _update)
    if not found["ok"]:
        raise MeshgateError(f"Could not check for updates. {found['error']}")


def _update(found: View) -> list[str]:
    verdict = (
        "a newer release" if found["hasUpdate"] else "this copy is ahead" if found["ahead"] else "up to date"
    )
    return fields(
        {
            "Hub": f"meshgate {found['current']} on {found['runtime']}",
            "Source": found["source"],
            "Latest": found["ok"] and f"{found['latest']}: {verdict}",
            "Upgrade": found["command"],
        }
    )
