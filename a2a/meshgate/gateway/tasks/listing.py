"""Lists of tasks, newest change first, at a cost that does not grow with how many are stored."""

import functools
import heapq
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import Any

from meshgate.storage.backends.connection import Connection
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Tally, Task
from meshgate.storage.store import Store
from meshgate.wire import states
from meshgate.wire.a2a import State

Where = dict[str, Any]
States = State | Collection[State]  # none at all stands for every state

# In the order that a task passes through them, so that one which moves on meanwhile is read twice, not never.
_LIFE = (*states.INTERRUPTED, states.SUBMITTED, states.WORKING, *states.SETTLED)


class ActiveCounts:
    """How many tasks are under way, kept in step so that no total has to walk a backlog."""

    def __init__(self, live: Memory) -> None:
        self.by_state: dict[tuple[str, str, State], int] = {}  # by inbound, owner and state
        self.by_phase: dict[tuple[str, str], int] = {}  # by preset and phase
        live.watch(Task, self._changed)

    def _changed(self, old: Task | None, new: Task | None) -> None:
        if old and new and old.phase == new.phase and old.state == new.state:
            return
        for task, step in ((old, -1), (new, 1)):
            if task:
                _add(self.by_state, (task.inbound, task.owner, task.state), step)
                _add(self.by_phase, (task.preset, task.phase), step)


def _add(counts: dict[Any, int], key: Any, step: int) -> None:
    if count := counts.pop(key, 0) + step:
        counts[key] = count


active = functools.cache(ActiveCounts)  # made at its first use, so a hub that nobody watches counts nothing


def newest(store: Store, limit: int, *, offset: int = 0, state: States = (), **where: Any) -> list[Task]:
    """`where` may have `inbound`, `owner`, `caller_name`, `context_id`, and bounds on `updated`."""
    query = newest_query(store, limit, offset=offset, state=state, **where)
    return store.scan(query) if offset or "context_id" in where else store.read(query)


def newest_query(
    store: Store, limit: int, *, offset: int = 0, state: States = (), **where: Any
) -> Callable[[Connection], list[Task]]:
    """The indexes hold tasks by owner and state, so this merges the newest of each group."""
    groups = _groups(store, state, where, _LIFE)

    def query(db: Connection) -> list[Task]:
        bound = _past(db, groups, offset) if offset else {}
        found = {
            task.id: task
            for group in groups
            for task in db.find(Task, order="-updated", limit=limit, **group | bound)
        }
        return heapq.nlargest(limit, found.values(), key=lambda task: task.updated)

    return query


def total(store: Store, *, state: States = (), **where: Any) -> int:
    if where.keys() <= {"inbound", "owner"}:
        wanted = _several(state) or states.ALL
        return sum(count for _, one, count in _counted(store, where) if one in wanted)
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
    if "inbound" in where and not where.keys() & {"owner", "caller_name"}:
        owners = [where | {"owner": owner} for owner in {row[0] for row in _counted(store, where)}]
    return [group | {"state": one} for group in owners for one in _several(state) or every]


def _past(db: Connection, groups: list[Where], offset: int) -> Where:
    """The bound that leaves out so many of the newest."""
    each = [db.columns(Task, "updated id", order="-updated", limit=offset, **group) for group in groups]
    skipped = list(islice(dict.fromkeys(heapq.merge(*each, reverse=True)), offset))
    return {"updated__lt": skipped[-1][0]} if skipped else {}


def _counted(store: Store, where: Where) -> list[tuple[str, State, int]]:
    """Owners, states and counts: of the tasks that are on disk alone, and of those under way."""
    tallies = (((row.inbound, row.owner, row.state), row.count) for row in store.live.all(Tally))
    return [
        (owner, state, count)
        for (inbound, owner, state), count in (*tallies, *active(store.live).by_state.items())
        if where.get("inbound", inbound) == inbound and where.get("owner", owner) == owner
    ]
