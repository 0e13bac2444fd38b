"""Lists of tasks, newest change first, at a cost that does not grow with how many are stored."""

import heapq
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Tally, Task
from meshgate.storage.store import Store
from meshgate.wire import states
from meshgate.wire.a2a import State

Where = dict[str, Any]
States = State | Collection[State]  # none at all stands for every state

# In the order that a task passes through them, so that one which moves on meanwhile is read twice, not never.
_LIFE = (*states.INTERRUPTED, states.SUBMITTED, states.WORKING, *states.SETTLED)


def newest(store: Store, limit: int, *, offset: int = 0, state: States = (), **where: Any) -> list[Task]:
    """`where` may have `inbound`, `owner`, `sender`, `context_id`, and bounds on `updated`.

    The indexes hold tasks by owner and state, so this merges the newest of each group.
    """
    groups = _groups(store, state, where, _LIFE)

    def query(db: Connection) -> list[Task]:
        bound = _past(db, groups, offset) if offset else {}
        found = {
            task.id: task
            for group in groups
            for task in db.find(Task, order="-updated", limit=limit, **group | bound)
        }
        return heapq.nlargest(limit, found.values(), key=lambda task: task.updated)

    return store.scan(query) if offset or "context_id" in where or "sender" in where else store.read(query)


def total(store: Store, *, state: States = (), **where: Any) -> int:
    if where.keys() <= {"inbound", "owner"}:
        wanted = _several(state) or states.ALL
        rows = (row for row in _counted(store, where) if row.state in wanted)
        return sum(row.count if isinstance(row, Tally) else 1 for row in rows)
    groups = _groups(store, state, where, states.ALL)
    return store.scan(lambda db: sum(db.count(Task, **group) for group in groups))


def in_context(state: State) -> Where:
    """Picks a state within a context. Given an equality, SQLite would walk every task in that state."""
    return {"state__has": state}


def _several(state: States) -> Collection[State]:
    return (state,) if isinstance(state, str) else state


def _groups(store: Store, state: States, where: Where, every: Iterable[State]) -> list[Where]:
    """Conditions that an index answers in the order of `updated`."""
    if "context_id" in where:
        return [where | in_context(one) for one in _several(state)] or [where]
    owners = [where]
    if "inbound" in where and not where.keys() & {"owner", "sender"}:
        owners = [where | {"owner": owner} for owner in {row.owner for row in _counted(store, where)}]
    return [group | {"state": one} for group in owners for one in _several(state) or every]


def _past(db: Connection, groups: list[Where], offset: int) -> Where:
    """The bound that leaves out so many of the newest."""
    each = [db.columns(Task, "updated id", order="-updated", limit=offset, **group) for group in groups]
    skipped = list(islice(dict.fromkeys(heapq.merge(*each, reverse=True)), offset))
    return {"updated__lt": skipped[-1][0]} if skipped else {}


def _counted(store: Store, where: Where) -> Iterable[Tally | Task]:
    """The tallies of settled tasks, and the tasks that are under way."""
    rows: Iterable[Tally | Task] = (*store.live.all(Tally), *store.live.all(Task))
    return (
        row
        for row in rows
        if where.get("inbound", row.inbound) == row.inbound and where.get("owner", row.owner) == row.owner
    )
