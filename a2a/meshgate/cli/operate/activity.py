"""The commands for tasks, sessions and callers."""

from collections.abc import Iterator
from typing import Any

import click

from meshgate.cli.operate import control as shared
from meshgate.cli.operate.control import Control, View, camel, controlling
from meshgate.cli.operate.tables import content, fields, short, table, when
from meshgate.wire import states

_tasks = table(
    {
        "TASK": lambda one: one["taskId"],
        "CHANGED": lambda one: when(one["updatedAt"]),
        "INBOUND": lambda one: one["serverId"],
        "STATE": lambda one: states.plain(one["state"]),
        "MESSAGE": lambda one: short(content(one["parts"]), 40),
    },
    "No tasks.",
)
_timeline = table(
    {
        "AT": lambda step: when(step["at"]) + step["at"][-5:-1],
        "WHAT": lambda step: states.plain(step.get("state", step["kind"])),
        "TEXT": lambda step: short(step.get("text"), 80),
    },
    "",
)
_sessions = table(
    {
        "CONTEXT": lambda one: one["contextId"],
        "LAST SEEN": lambda one: when(one["lastSeen"]),
        "INBOUND": lambda one: one["serverId"],
        "STATUS": lambda one: one["status"] if one["live"] or one["activeCount"] else "closed",
        "TASKS": lambda one: one["taskCount"],
        "ACTIVE": lambda one: one["activeCount"],
    },
    "No sessions.",
)
_callers = table(
    {
        "CALLER": lambda one: one["id"],
        "FROM": lambda one: one["source"],
        "LAST SEEN": lambda one: when(one["lastSeen"]),
        "TASKS": lambda one: one["taskCount"],
        "ACTIVE": lambda one: len(one["activeTaskIds"]),
    },
    "Nobody has called in the last hour.",
)
_paged = shared.stacked(
    click.option("--limit", type=int, help="How many, up to 200. Default: 50."),
    click.option("--offset", type=int, help="How many to skip."),
)
_inbound = click.option(
    "--inbound", "server_id", metavar="ID", callback=shared.names_in("inbounds"), help="Only on this inbound."
)


def _list(control: Control, noun: str, lines: Any, query: View) -> None:
    page = control.read(f"{noun}s", **camel({f"{noun}_{name}": value for name, value in query.items()}))
    following = page[f"{noun}NextOffset"]
    more = [f"For more, add --offset {following}."] if following else []
    control.show(page[f"{noun}s"], lambda rows: [*lines(rows), *more])


@click.command()
@click.option("--state", help="Only in this state, such as working, failed or input-required.")
@click.option("--context", "context_id", metavar="ID", help="Only in this conversation.")
@_inbound
@_paged
@controlling
def tasks(control: Control, **query: Any) -> None:
    """List the tasks, newest change first."""
    _list(control, "task", _tasks, query)


@click.group()
def task() -> None:
    """Read or cancel a task."""


@task.command("get")
@click.argument("id")
@controlling
def get_task(control: Control, id: str) -> None:
    """Show a task in full, with its timeline and any traceback."""
    control.show(control.read("task", id=id), _described)


def _described(row: View) -> Iterator[str]:
    code = f" ({row['error']['code']})" if "error" in row else ""
    yield from fields(
        {
            "Task": row["taskId"],
            "State": states.plain(row["state"]) + code,
            "Status": row.get("statusText"),
            "Inbound": row["serverId"],
            "Skill": row["skill"],
            "Context": row["contextId"],
            "From": row.get("sender"),
            "Message": content(row["parts"]),
            "Output": content(part for one in row["artifacts"] for part in one.get("parts", ())),
            "Detail": row.get("detail"),
        }
    )
    yield from ("", *_timeline(row["timeline"]))


shared.action_by_id(task, "cancel", "Cancel a task that has not finished.", click.argument("id"))


@click.command()
@_paged
@controlling
def sessions(control: Control, **query: Any) -> None:
    """List the conversations, the one used last first."""
    _list(control, "session", _sessions, query)


@click.group()
def session() -> None:
    """Read, cancel or close a conversation."""


_session = shared.stacked(click.argument("id", metavar="CONTEXT_ID"), _inbound, controlling)


@session.command("get")
@_session
def get_session(control: Control, id: str, server_id: str | None) -> None:
    """Show what was said."""
    control.show(control.read("session", contextId=id, serverId=server_id), _conversation)


def _conversation(said: list[View]) -> Iterator[str]:
    for one in said:
        yield from fields({one["role"].ljust(len("assistant")): content(one["content"])})


@session.command()
@_session
def cancel(control: Control, **given: Any) -> None:
    """Cancel its unfinished tasks."""
    control.do("session.cancel", **camel(given))


@session.command()
@_session
def close(control: Control, **given: Any) -> None:
    """Cancel its unfinished tasks, and drop its live state. The next task opens it again."""
    control.do("session.close", **camel(given))


@click.command()
@controlling
def callers(control: Control) -> None:
    """List who has called the inbounds in the last hour."""
    control.show(control.read("peers"), _callers)


@click.group()
def caller() -> None:
    """Close a caller."""


@caller.command("close")
@shared.id_of("peers")
@controlling
def close_caller(control: Control, id: str) -> None:
    """Cancel its running tasks, and forget it. It may call again."""
    control.do("inbound.close", id=id)
