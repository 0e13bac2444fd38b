"""From format 1 to format 2. `steps.py` says what a function here gets and gives."""

from collections.abc import Callable
from typing import Any

Columns = dict[str, Any]


def _setting(row: Columns) -> Columns:
    return row | {"value": "2"} if row["name"] == "format" else row


def _task(row: Columns) -> Columns:
    """Format 1 kept a task's kind in the prefix of its preset, and in the name of its owner."""
    owner, sender, preset = row["owner"], row["sender"], row["preset"]
    if owner == "mesh":
        project = row["context_id"].partition("/")[0]  # the column was blank on a merged task
        row.update(origin="mesh", project=project, readable=project, caller=f"member:{project}/{sender}")
    else:
        row.update(origin="a2a", caller=f"address:{sender}" if owner in ("trusted", "public") else owner)
    if preset.startswith("mesh:"):
        row["executor"] = "member"
    else:
        row["executor"] = "remote" if preset.startswith("outbound:") else "worker"
    row.update(merged_into=row["parent"], parent="", caller_name=sender)
    row.update(heard=row["input"], deaths=max(row["attempt"] - 1, 0))
    row.update(short=row["id"][-8:], began=row["started"])
    return row


def _preset(row: Columns) -> Columns | None:
    """Format 1 ran each bridge to a remote as an agent of a worker inside the hub."""
    return None if row["name"].startswith("outbound:") else row


def _worker(row: Columns) -> Columns | None:
    return None if row["label"] == "the hub's bridges" else row


CONVERSIONS: dict[str, Callable[[Columns], Columns | None]] = {
    "setting": _setting,
    "task": _task,
    "preset": _preset,
    "worker": _worker,
}
