"""Removes what is finished and old, in small writes, so that the hub runs on.

What must stay is decided in `still_needed.py`. A project's sequence is in its own row, so it never starts
again. A query may be a round trip, so each write reads its candidates again all at once.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from meshgate.storage import files, rows
from meshgate.storage.backends.connection import Connection
from meshgate.storage.store import Store
from meshgate.storage.tables import Row
from meshgate.storage.task_removal import remove_task
from meshgate.storage.transaction import Tx
from meshgate.storage.upkeep import still_needed
from meshgate.wire import states

BATCH = 100
COUNTED = ("tasks", "messages", "actions")
_LATEST = 250_000_000_000 * 1_000_000  # within the year 9999


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a prune is to remove, and how far it has come."""

    before: Annotated[int, msgspec.Meta(ge=0, le=_LATEST)]
    left: dict[str, int] = {}  # by noun: the most that it may still remove, if a dry run has counted them
    stage: int = 0
    part: str = ""
    after: int | str | None = None


class Sweep(NamedTuple):
    """One pass over the old rows of one table."""

    stage: int
    part: str
    noun: str
    kind: type[Row]
    order: str
    where: dict[str, Any]
    remove: Callable[[list[Any], float, Tx], int]  # of these candidates, at most so many; gives how many
    counter: Callable[[Connection], int] | None = None  # unless every candidate goes, and counts as one

    def count(self, db: Connection) -> int:
        return self.counter(db) if self.counter else db.count(self.kind, **self.where)


def dry_run(store: Store, before: int) -> Place:
    """What a prune would remove now. One that starts from the result never removes more."""
    found = Counter(dict.fromkeys(COUNTED, 0))
    for sweep in _sweeps(store, Place(before)):
        if sweep.noun in COUNTED:
            found[sweep.noun] += store.search(sweep.count)
    return Place(before, dict(found))


def steps(store: Store, place: Place) -> Iterator[tuple[str, int, Place]]:
    """After each write: what it removed, how many, and where to go on from."""
    for sweep in _sweeps(store, place):
        if sweep[:2] < (place.stage, place.part):
            continue
        after = place.after if sweep[:2] == (place.stage, place.part) else None
        while (most := place.left.get(sweep.noun, math.inf)) > 0 and (
            found := store.scan(partial(_candidates, sweep, after))
        ):
            removed = store.write(partial(sweep.remove, found, most))
            after = getattr(found[-1], sweep.order)
            if removed and isinstance(after, int):
                after -= 1  # the next rows may have the very same time
            left = {noun: count - removed * (noun == sweep.noun) for noun, count in place.left.items()}
            place = replace(place, left=left, stage=sweep.stage, part=sweep.part, after=after)
            yield sweep.noun, removed, place
    files.remove_expired(store)


def told(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[noun]:,} {noun}" for noun in COUNTED)


def _sweeps(store: Store, start: Place) -> Iterator[Sweep]:
    before = start.before
    for state in sorted(states.TERMINAL):
        old: dict[str, Any] = {"state": state, "updated__lt": before}
        yield Sweep(
            1, state, "tasks", rows.Task, "updated", old, _tasks, partial(_count_tasks, state, before)
        )
    yield Sweep(2, "", "keys", rows.IdempotencyKey, "digest", {"created__lt": before}, _idempotency_keys)
    if start.stage <= 3:
        yield from _message_sweeps(store, before)
    yield Sweep(4, "", "actions", rows.Audit, "id", {"at__lt": before}, _delete)
    yield Sweep(5, "", "contexts", rows.RemoteContext, "updated", {"updated__lt": before}, _remote_contexts)
    yield Sweep(6, "", "counts", rows.TaskCount, "updated", {"updated__lt": before}, _turn_counts)
    yield Sweep(7, "", "traffic", rows.AuditBatch, "last", {"last__lt": before}, _delete)


def _message_sweeps(store: Store, before: int) -> Iterator[Sweep]:
    needed = store.search(lambda _: still_needed.messages(store.backend))
    for project in sorted(store.live.all(rows.Project), key=lambda project: project.name):
        # A run's messages have one time, so no run lies across this sequence.
        end = store.scan(partial(_first_since, project, min(before, needed.since)))
        kept, where = needed.sequences[project.name], {"project": project.name, "first__lt": end}
        remove, count = partial(_messages, kept), partial(_count_messages, project.name, end, kept)
        yield Sweep(3, project.name, "messages", rows.Delivery, "first", where, remove, count)


def _candidates(sweep: Sweep, after: int | str | None, db: Connection) -> list[Row]:
    onward: dict[str, Any] = {} if after is None else {f"{sweep.order}__gt": after}
    return db.find(sweep.kind, order=sweep.order, limit=BATCH, **sweep.where, **onward)


def _count_tasks(state: str, before: int, db: Connection) -> int:
    staying = sum(task.state == state and task.updated < before for task in still_needed.finished_tasks(db))
    return db.count(rows.Task, state=state, updated__lt=before) - staying


def _tasks(found: list[rows.Task], most: float, tx: Tx) -> int:
    ids = [task.id for task in found]
    tx.prefetch(rows.Task, [*{*ids, *(one for task in found for one in (task.parent, task.root) if one)}])
    tx.prefetch(rows.Saved, ids)
    removed = 0
    for task in found:
        if removed < most and tx.get(rows.Task, task.id) == task and not still_needed.task(tx, task):
            remove_task(tx, task)
            removed += 1
    return removed


def _idempotency_keys(found: list[rows.IdempotencyKey], most: float, tx: Tx) -> int:
    tx.prefetch(rows.IdempotencyKey, [key.digest for key in found])
    tx.prefetch(rows.Task, [key.task for key in found])
    unchanged = [one for one in found if tx.get(rows.IdempotencyKey, one.digest) == one]
    return _delete([one for one in unchanged if not tx.get(rows.Task, one.task)], most, tx)


def _remote_contexts(found: list[rows.RemoteContext], most: float, tx: Tx) -> int:
    unchanged = [one for one in found if tx.get(rows.RemoteContext, (one.outbound, one.conversation)) == one]
    return _delete(unchanged, most, tx)


def _turn_counts(found: list[rows.TaskCount], most: float, tx: Tx) -> int:
    """The other counts, of unfinished descendants, go when they reach 0."""
    turns = [one for one in found if one.name.startswith("turns ")]
    tx.prefetch(rows.TaskCount, [one.name for one in turns])
    return _delete([one for one in turns if tx.get(rows.TaskCount, one.name) == one], most, tx)


class _Dated(msgspec.Struct, rename="camel"):
    created_at: int


def _first_since(project: rows.Project, moment: int, db: Connection) -> int:
    """The sequence from which on a project's messages are no older than `moment`."""

    def is_new(sequence: int) -> bool:
        found = db.find(rows.Message, project=project.name, sequence__ge=sequence, order="sequence", limit=1)
        return not found or msgspec.json.decode(found[0].body, type=_Dated).created_at >= moment // 1000

    return bisect_left(range(project.sequence + 1), True, key=is_new)


def _count_messages(project: str, end: int, kept: set[int], db: Connection) -> int:
    count, counted_to = db.count(rows.Message, project=project, sequence__lt=end), 0
    for sequence in sorted(kept):
        if counted_to <= sequence < end:
            for run in db.find(rows.Delivery, project=project, first__le=sequence, order="-first", limit=1):
                if sequence in _sequences(run):
                    count, counted_to = count - len(run.ids), _sequences(run).stop
    return count


def _messages(kept: set[int], found: list[rows.Delivery], most: float, tx: Tx) -> int:
    """A run goes or stays whole."""
    project, old = found[0].project, {one.ids[0] for one in found}  # the project may have been made anew
    removed = 0

    def goes(run: rows.Delivery) -> bool:
        nonlocal removed
        waits = any(mark in rows.UNANSWERED for marks in run.marks.values() for mark in set(marks))
        if (
            waits
            or run.ids[0] not in old
            or removed + len(run.ids) > most
            or not kept.isdisjoint(_sequences(run))
        ):
            return False
        removed += len(run.ids)
        return True

    for going, group in groupby(tx.find(rows.Delivery, order="first", **_span("first", found)), goes):
        if going:
            runs = list(group)
            tx.purge(rows.Delivery, **_span("first", runs))
            for kind in (rows.AwaitedReply, rows.Message):
                tx.purge(kind, **_span("sequence", runs))
            _delete([rows.MessageId(key, project, 0, 0) for one in runs for key in one.ids], most, tx)
    return removed


def _sequences(run: rows.Delivery) -> range:
    return range(run.first, run.first + len(run.ids))


def _span(column: str, runs: list[rows.Delivery]) -> dict[str, Any]:
    end = _sequences(runs[-1]).stop
    return {"project": runs[0].project, f"{column}__ge": runs[0].first, f"{column}__lt": end}


def _delete(found: Sequence[Row], most: float, tx: Tx) -> int:
    chosen = found[: int(min(most, len(found)))]
    for row in chosen:
        tx.delete(row)
    return len(chosen)
