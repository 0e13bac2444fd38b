"""The commands for tasks, sessions and callers."""

from collections.abc import Iterator
from typing import Any

import click

from meshgate.cli.operate import control as shared
from meshgate.cli.operate.control import Control, View, camel, controlling
from meshgate.cli.operate.tables import cell, content, fields, short, table, when
from meshgate.wire import states

_tasks = table(
    {
        "TASK": lambda one: one["taskId"],
        "CHANGED": lambda one: when(one["updatedAt"]),
        "INBOUND": lambda one: one["serverId"] or one.get("preset"),
        "CALLER": lambda one: one.get("caller"),
        "STATE": lambda one: states.plain(one["state"]),
        "MESSAGE": lambda one: short(one.get("preview") or f"({one.get('messageBytes', 0):,} bytes)", 40),
    },
    "No tasks.",
)
_timeline = table(
    {
        "AT": lambda step: when(step["at"]) + step["at"][-5:-1],
        "WHAT": lambda step: _what(step),
        "TEXT": lambda step: short(step.get("text"), 80),
    },
    "",
)
_sessions = table(
    {
        "CONTEXT": lambda one: one["contextId"],
        "LAST SEEN": lambda one: when(one["lastSeen"]),
        "INBOUND": lambda one: one["serverId"],
        "CALLER": lambda one: one["caller"],
        "STATUS": lambda one: one["status"] if one["live"] or one["activeCount"] else "closed",
        "TASKS": lambda one: one["taskCount"],
        "ACTIVE": lambda one: one["activeCount"],
        "SESSION": lambda one: one["sessionId"],
    },
    "No sessions.",
)
_callers = table(
    {
        "CALLER": lambda one: one["id"],
        "FROM": lambda one: one["source"],
        "LAST SEEN": lambda one: when(one["lastSeen"]),
        "TASKS": lambda one: one["taskCount"],
        "ACTIVE": lambda one: one["activeCount"],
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


def _what(step: View) -> str:
    kind = "" if step["kind"] in ("message", "status") else step["kind"]
    return " ".join(
        [kind, step.get("taskId", "")[-8:], states.plain(step.get("state", "")), step.get("who", "")]
    )


def _list(control: Control, noun: str, lines: Any, query: View) -> None:
    page = control.read(f"{noun}s", **camel({f"{noun}_{name}": value for name, value in query.items()}))
    following = page[f"{noun}NextOffset"]
    more = [f"For more, add --offset {following}."] if following else []
    if searched := page.get("taskSearched"):
        onward = (
            f", back to {when(searched['backTo'])}. For more, add --before {searched['before']}"
            if "before" in searched
            else ""
        )
        click.echo(f"Tasks looked through: {searched['tasks']:,}{onward}.", err=True)
    control.show(page[f"{noun}s"], lambda rows: [*lines(rows), *more])


@click.command()
@click.option("--state", help="Only in this state, such as working, failed or input-required.")
@click.option("--context", "context_id", metavar="ID", help="Only in this conversation.")
@click.option("--caller", metavar="NAME", help="Only of this token, user, mesh member or address.")
@click.option("--search", metavar="TEXT", help="Only with all these words. It says how far back it looked.")
@click.option("--before", type=int, metavar="PLACE", help="Go on with a search, from where it said.")
@_inbound
@_paged
@controlling
def tasks(control: Control, **query: Any) -> None:
    """List the tasks, newest change first."""
    _list(control, "task", _tasks, query)


@click.group()
def task() -> None:
    """Read, answer or cancel a task.

    Its ID may be its last 8 characters, or an error id.
    """


@task.command("get")
@click.argument("id")
@click.option("--tree", is_flag=True, help="Also show its children, and theirs.")
@click.option("--logs", is_flag=True, help="Also show what it logged; with --tree, what each of them logged.")
@controlling
def get_task(control: Control, id: str, tree: bool, logs: bool) -> None:
    """Show a task in full, with its timeline and any traceback."""
    row = control.read("task", id=id)
    if tree:
        row["tree"] = control.read("tree", id=row["taskId"])
    below = _branch(row["tree"], logs) if tree else (_logged(row) or ["It logged nothing."]) if logs else []
    control.show(row, lambda _: [*_described(row), *([""] if tree or logs else []), *below])


def _branch(node: View, logs: bool, indent: str = "") -> Iterator[str]:
    yield indent + "  ".join(
        [
            node["taskId"][-8:],
            cell(node["preset"]),
            states.plain(node["state"]),
            cell(short(node.get("statusText"))),
        ]
    ).removesuffix("  -")
    yield from (f"{indent}  | {line}" for line in (_logged(node) if logs else ()))
    for child in node.get("children", ()):
        yield from _branch(child, logs, indent + "  ")
    if "moreChildren" in node:
        yield f"{indent}  and {node['moreChildren']:,} more: see `meshgate task get {node['taskId'][-8:]}`"


def _logged(row: View) -> list[str]:
    records = (
        fields({f"{when(one['at'])} {cell(one['level']):7}": one["text"]}) for one in row.get("logs", ())
    )
    return [line for record in records for text in record for line in text.splitlines()]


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
            "Parent": row.get("parentId"),
            "Waited": f"{row['waitedMs']:,} ms",
            "Asks": "\n".join(one["text"] for one in row.get("questions", ()) if "to" in one),
            "Message": content(row["parts"]),
            "Output": content(part for one in row["artifacts"] for part in one.get("parts", ())),
            "Detail": row.get("detail"),
        }
    )
    yield from ("", *_timeline(row["timeline"]))


@task.command("answer")
@click.argument("id")
@click.argument("text")
@click.option("--question", metavar="ID", help="Which one, if it asks several.")
@controlling
def answer_task(control: Control, **given: Any) -> None:
    """Answer its open question, in the place of whoever was asked."""
    control.do("task.answer", **given)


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


_session = shared.stacked(
    click.argument("id", metavar="CONTEXT_ID"),
    _inbound,
    click.option(
        "--session", "session_id", metavar="ID", help="Which one, if several callers use the context."
    ),
    controlling,
)


@session.command("get")
@_session
def get_session(control: Control, id: str, **which: str | None) -> None:
    """Show what was said."""
    control.show(control.read("session", contextId=id, **camel(which)), _conversation)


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
