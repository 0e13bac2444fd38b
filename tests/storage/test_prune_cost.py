"""A query is a round trip to PostgreSQL, so a prune asks about a whole batch at once."""

from collections import Counter

import msgspec

from meshgate.storage import rows
from meshgate.storage.upkeep import prune
from meshgate.wire import states

COUNT = 300
DATED = msgspec.Raw(b'{"createdAt":0}')


def fill(tx):
    tx.put(rows.Project("p", 0, COUNT))
    tx.put(rows.Tally("in", "owner", states.COMPLETED, COUNT))
    for number in range(1, COUNT + 1):
        name = str(number)
        tx.put(rows.Task(name, "in", "owner", name, "preset", 0, number, states.COMPLETED, seq=1))
        tx.put(rows.Event(name, 1, 0, "status", 0, DATED))
        tx.put(rows.IdempotencyKey(name, name, 0, 0))
        tx.put(rows.Message("p", number, "ann", 0, False, "", "", DATED))
        tx.put(rows.Delivery("p", number, "ann", "", False, False, [name], {}))


def pruned(store):
    removed = Counter()
    for noun, count, _ in prune.steps(store, prune.Place(10**6)):
        removed[noun] += count
    return removed


def test_only_the_events_of_a_task_take_a_round_trip_of_their_own(reopen, monkeypatch):
    store, trips = reopen(), []
    store.write(fill)
    writer = store.backend.writer
    for name in ("execute", "apply"):
        real = getattr(writer, name)
        monkeypatch.setattr(writer, name, lambda *given, real=real: trips.append(1) or real(*given))
    assert pruned(store) == {"tasks": COUNT, "keys": COUNT, "messages": COUNT}
    assert 0 < len(trips) < COUNT * 1.5


def test_a_project_made_anew_meanwhile_keeps_its_messages(reopen, monkeypatch):
    store = reopen()
    store.write(fill)
    write, fresh = store.write, rows.Delivery("p", 2, "ann", "", False, False, ["fresh"], {})

    def overtaken(step):
        write(lambda tx: tx.put(fresh))
        return write(step)

    monkeypatch.setattr(store, "write", overtaken)
    assert next(prune.steps(store, prune.Place(10**6, stage=3)))[1] == prune.BATCH - 1
    assert store.read(lambda db: db.get(rows.Message, ("p", 2)))


def test_a_run_goes_or_stays_whole_and_is_counted_by_its_messages(reopen):
    def runs(tx):
        tx.put(rows.Project("p", 0, 9))
        for first, marks in ((1, "ddx"), (4, "dpd"), (7, "fdd")):
            ids = [str(first + place) for place in range(3)]
            tx.put(rows.Delivery("p", first, "ann", "", False, "p" in marks, ids, {"bob": marks}))
            for key in ids:
                tx.put(rows.Message("p", int(key), "ann", 0, False, "", "", DATED))
                tx.put(rows.MessageId(key, "p", int(key), first))

    store = reopen()
    store.write(runs)
    assert (prune.dry_run(store, 10**6).left["messages"], pruned(store)["messages"]) == (6, 6)
    for kind in (rows.Message, rows.MessageId):
        assert sorted(row.sequence for row in store.read(lambda db: db.find(kind))) == [4, 5, 6]  # noqa: B023


def task(name, state, **fields):
    return rows.Task(name, "in", "owner", name, "preset", 0, 1, state, **fields)


def test_what_an_unfinished_task_needs_stays_and_is_not_counted(reopen):
    def family(tx):
        fill(tx)
        tx.put(rows.Tally("in", "owner", states.COMPLETED, COUNT + 3))
        tx.put(task("root", states.WORKING, phase="suspended", children=True, project="p", mesh_sequence=7))
        tx.put(task("child", states.COMPLETED, parent="root", root="root", children=True))
        tx.put(task("grandchild", states.COMPLETED, parent="child", root="root"))
        tx.put(rows.ChildCall("root", 1, "key", "child", 1))
        tx.put(rows.ChildCall("child", 1, "key", "grandchild", 1))
        tx.put(task("hooked", states.COMPLETED, hooks=True))
        tx.put(rows.Hook("hooked", "id", "http://hook", "1.0", "", 0, due=True))
        tx.put(rows.AwaitedReply("p", 9, "root", "question"))
        tx.put(rows.Mail("p", "bob", 11, 0, 0))
        tx.put(rows.RemoteContext("outbound", "conversation", "context", 1))
        tx.put(rows.TaskCount("turns cause", 1, 1))
        tx.put(rows.AuditBatch("batch", 1, 1, "", b""))

    store = reopen()
    store.write(family)
    assert prune.dry_run(store, 10**6).left == {"tasks": COUNT, "messages": COUNT - 3, "actions": 0}
    assert pruned(store) == {
        "tasks": COUNT,
        "messages": COUNT - 3,
        "keys": COUNT,
        "contexts": 1,
        "counts": 1,
        "traffic": 1,
    }
    assert {one.id for one in store.read(lambda db: db.find(rows.Task))} == {
        "root",
        "child",
        "grandchild",
        "hooked",
    }
    assert {one.sequence for one in store.read(lambda db: db.find(rows.Message))} == {7, 9, 11}


def test_no_more_goes_than_the_dry_run_counted_whatever_has_been_freed_since(reopen):
    store = reopen()
    store.write(fill)
    mail = store.write(lambda tx: [tx.put(rows.Mail("p", "bob", number, 0, 0)) for number in range(151, 301)])
    counted = prune.dry_run(store, 10**6)
    store.write(lambda tx: list(map(tx.delete, mail)))
    removed = sum(count for noun, count, _ in prune.steps(store, counted) if noun == "messages")
    assert removed == counted.left["messages"] == store.read(lambda db: db.count(rows.Message)) == 150
