"""Agents that call agents. A call carries the sessions that wait for it, so that a circle fails at once."""

from typing import Any

from meshgate.storage.memory import Memory
from meshgate.storage.rows import Task

MAX_DEPTH = 8


def extended(task: Task) -> str:
    """The chain of a call that this task makes and waits for."""
    return f"{task.chain} {task.session or '-'}".lstrip()


def received(value: Any) -> str:
    """A chain from a message's metadata, where anyone may have written anything."""
    if not isinstance(value, str) or not value.isprintable():
        return ""
    return " ".join(link[:32] for link in value[:1000].split()[: MAX_DEPTH + 1])


def fault(live: Memory, task: Task) -> str:
    """Why this task must not run, if it must not."""
    waiting = task.chain.split()
    if len(waiting) > MAX_DEPTH:
        return f"Agents have called each other more than {MAX_DEPTH} deep, probably in a circle."
    # Whoever waits for a task in a waiting session waits for this one too.
    for session in waiting:
        if session == task.session and task.phase == "held":
            return "Agents are calling each other in a circle: this one is waiting for the caller already."
        behind = {link for other in live.group(Task, "session", session) for link in other.chain.split()}
        waiting.extend(behind.difference(waiting))
    return ""
