"""The bounds on what one request can set off, counted in the store so that they outlast a restart."""

import logging
from functools import partial

from meshgate.errors import MessageRejected
from meshgate.storage.rows import TaskCount
from meshgate.storage.transaction import Tx

MAX_DESCENDANTS = 1000  # unfinished, of one root
MAX_TURNS = 500  # that follow from one message, through the messages that agents then send

log = logging.getLogger("meshgate")


class Runaway(MessageRejected):
    """Agents have passed `MAX_TURNS`. `first` marks the first such refusal for their cause."""

    def __init__(self, message: str = "", first: bool = False) -> None:
        super().__init__(message)
        self.first = first


def add_descendant(tx: Tx, root: str) -> None:
    if _count(tx, f"descendants {root}") >= MAX_DESCENDANTS:
        raise MessageRejected(
            f"One task may have {MAX_DESCENDANTS:,} unfinished descendants. "
            "Wait for some results before you start more."
        )
    _add(tx, f"descendants {root}", 1)


def remove_descendant(tx: Tx, root: str) -> None:
    _add(tx, f"descendants {root}", -1)


def add_turn(tx: Tx, cause: str) -> None:
    """Counts a turn that an agent's message begins. `cause` names the message or task that began it all."""
    count, origin = _count(tx, f"turns {cause}"), cause.partition(" ")[0]
    if count <= MAX_TURNS:
        _add(tx, f"turns {cause}", 1)
    if count >= MAX_TURNS:
        why = f"{origin} has set off {MAX_TURNS} turns, the limit. No agent takes up what follows from it."
        if count == MAX_TURNS:
            tx.after(partial(log.warning, "%s Agents may be answering each other without end.", why))
        raise Runaway(why, count == MAX_TURNS)


def _count(tx: Tx, name: str) -> int:
    row = tx.get(TaskCount, name)
    return row.count if row else 0


def _add(tx: Tx, name: str, step: int) -> None:
    row = TaskCount(name, _count(tx, name) + step, tx.now())
    (tx.put if row.count > 0 else tx.delete)(row)
