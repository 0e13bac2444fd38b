"""Removes what is finished and old, in small writes, so that the hub runs on.

Unfinished tasks stay, with the messages that they need, and so do messages that wait for someone.
A project's sequence is in its own row, so it never starts again. A query may be a round trip, so
each write reads its candidates again all at once.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from meshgate.storage import rows
from meshgate.storage.backends.connection import Connection
from meshgate.storage.store import Store
from meshgate.storage.tables import Row
from meshgate.storage.transaction import Tx
from meshgate.wire import states

BATCH = 100
COUNTED = ("tasks", "messages", "actions")


class Place(msgspec.Struct, frozen=True):
    """How far a prune has come."""

    before: int
    stage: int = 0
    part: str = ""
    after: int | str | None = None


class Sweep(NamedTuple):
    stage: int
    part: str
    noun: str
    kind: type[Row]
    order: str
    where: dict[str, Any]
    remove: Callable[[list[Any], Tx], int]  # of these candidates; gives how many did not have to stay
    counter: Callable[[Connection], int] | None = None  # where a candidate stands for several


def estimate(store: Store, before: int) -> Counter[str]:
    """What is old enough. Some of it may have to stay."""
    found: Counter[str] = Counter()
    for sweep in _sweeps(store, before):
        if sweep.noun in COUNTED:
            found[sweep.noun] += store.scan(sweep.counter or methodcaller("count", sweep.kind, **sweep.where))
    return found


def steps(store: Store, start: Place) -> Iterator[tuple[str, int, Place]]:
    """After each write: what it removed, how many, and where to go on from."""
    for sweep in _sweeps(store, start.before):
        if sweep[:2] < (start.stage, start.part):
            continue
        after = start.after if sweep[:2] == (start.stage, start.part) else None
        while found := store.scan(partial(_candidates, sweep, after)):
            removed = store.write(partial(sweep.remove, found))
            after = getattr(found[-1], sweep.order)
            if removed and isinstance(after, int):
                after -= 1  # the next rows may have the very same time
            yield sweep.noun, removed, Place(start.before, sweep.stage, sweep.part, after)


def _sweeps(store: Store, before: int) -> Iterator[Sweep]:
    for state in sorted(states.TERMINAL):
        yield Sweep(1, state, "tasks", rows.Task, "updated", {"state": state, "updated__lt": before}, _tasks)
    yield Sweep(2, "", "keys", rows.IdempotencyKey, "digest", {"created__lt": before}, _idempotency_keys)
    # A turn may have yet to read any answer that came since it began.
    unread = min([before, *(task.submitted for task in store.live.all(rows.Task))])
    for project in sorted(store.live.all(rows.Project), key=lambda project: project.name):
        since = store.scan(partial(_first_since, project, unread))  # a run's messages have one time
        where = {"project": project.name, "first__lt": since}
        count = methodcaller("count", rows.Message, project=project.name, sequence__lt=since)
        yield Sweep(3, project.name, "messages", rows.Delivery, "first", where, _messages, count)
    yield Sweep(4, "", "actions", rows.Audit, "id", {"at__lt": before}, _delete)


def _candidates(sweep: Sweep, after: int | str | None, db: Connection) -> list[Row]:
    onward: dict[str, Any] = {} if after is None else {f"{sweep.order}__gt": after}
    return db.find(sweep.kind, order=sweep.order, limit=BATCH, **sweep.where, **onward)


class _Dated(msgspec.Struct, rename="camel"):
    created_at: int


def _first_since(project: rows.Project, moment: int, db: Connection) -> int:
    """The sequence from which on a project's messages are no older than `moment`."""

    def is_new(sequence: int) -> bool:
        found = db.find(rows.Message, project=project.name, sequence__ge=sequence, order="sequence", limit=1)
        return not found or msgspec.json.decode(found[0].body, type=_Dated).created_at >= moment // 1000

    return bisect_left(range(project.sequence + 1), True, key=is_new)


def _tasks(found: list[rows.Task], tx: Tx) -> int:
    for kind in (rows.Task, rows.Saved):
        tx.prefetch(kind, [task.id for task in found])
    return sum(tx.get(rows.Task, task.id) == task and _task(tx, task) for task in found)


def _task(tx: Tx, task: rows.Task) -> bool:
    hooks = tx.find(rows.Hook, task=task.id) if task.hooks else []
    if any(hook.due for hook in hooks):
        return False
    _delete([task, *filter(None, [tx.get(rows.Saved, task.id)]), *hooks], tx)
    tx.purge(rows.Event, task=task.id)
    tally = tx.need(rows.Tally, (task.inbound, task.owner, task.state))
    _decrement(tx, tally, "count")
    if task.session and (session := tx.get(rows.Session, (task.context_id, task.inbound, task.owner))):
        _decrement(tx, session, "tasks")
    return True


def _decrement(tx: Tx, row: Row, count: str) -> None:
    if (left := getattr(row, count) - 1) > 0:
        tx.put(replace(row, **{count: left}))
    else:
        tx.delete(row)


def _idempotency_keys(found: list[rows.IdempotencyKey], tx: Tx) -> int:
    tx.prefetch(rows.IdempotencyKey, [key.digest for key in found])
    tx.prefetch(rows.Task, [key.task for key in found])
    unchanged = [one for one in found if tx.get(rows.IdempotencyKey, one.digest) == one]
    return _delete([one for one in unchanged if not tx.get(rows.Task, one.task)], tx)


def _messages(found: list[rows.Delivery], tx: Tx) -> int:
    """A run goes or stays whole."""
    project, old = found[0].project, {one.ids[0] for one in found}  # the project may have been made anew
    needed = {
        one.sequence
        for one in tx.find(rows.AwaitedReply, **_span("sequence", found))
        if (asker := tx.get(rows.Task, one.task)) and asker.state not in states.TERMINAL
    }
    needed |= {task.mesh_sequence for task in tx.live.all(rows.Task) if task.project == project}

    def goes(one: rows.Delivery) -> bool:
        sequences = range(one.first, one.first + len(one.ids))
        waits = any(mark in rows.UNANSWERED for marks in one.marks.values() for mark in set(marks))
        return one.ids[0] in old and not waits and needed.isdisjoint(sequences)

    removed = 0
    for going, group in groupby(tx.find(rows.Delivery, order="first", **_span("first", found)), goes):
        if going:
            runs = list(group)
            tx.purge(rows.Delivery, **_span("first", runs))
            for kind in (rows.AwaitedReply, rows.Message):
                tx.purge(kind, **_span("sequence", runs))
            removed += _delete(
                [rows.MessageId(key, project, 0, 0, "") for one in runs for key in one.ids], tx
            )
    return removed


def _span(column: str, runs: list[rows.Delivery]) -> dict[str, Any]:
    end = runs[-1].first + len(runs[-1].ids)
    return {"project": runs[0].project, f"{column}__ge": runs[0].first, f"{column}__lt": end}


def _delete(found: Sequence[Row], tx: Tx) -> int:
    for row in found:
        tx.delete(row)
    return len(found)
