"""A hub that has gone takes all its members with it, in one write."""

import pytest

from meshgate.mesh.draft import Draft, compose
from meshgate.mesh.exchange import Exchange
from meshgate.storage import notices
from meshgate.storage.backends.sqlite import Sqlite
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.rows import Delivery, Presence, Project
from meshgate.storage.store import Store


def test_each_open_broadcast_is_rewritten_once_and_not_once_a_member(tmp_path):
    store, exchange, heard = Store(Sqlite(tmp_path / "store"), Bus(), pytest.fail), Exchange(1000), []
    for kind in (notices.Joined, notices.Posted, notices.Reported, notices.Left):
        store.listen(kind, heard.append)
    gone = [f"m{number}" for number in range(50)]

    def broadcast(tx):
        for project in "ab":
            tx.put(Project(project, 1))
            for name in ("sender", "stays", *gone):
                exchange.join(tx, Presence(project, name, project + name, "gone" if name in gone else "here"))
            for _ in range(10):
                draft = Draft(project, "sender", compose(None, "hi", []))
                exchange.post(tx, tx.need(Presence, (project, "sender")), draft)

    store.write(broadcast)
    heard.clear()
    edits = store.write(lambda tx: exchange.clear_hub(tx, "gone", "hub_shutdown") or tx.edits)
    assert edits == 2 * (50 + 10)
    assert [type(notice) for notice in heard] == ([notices.Reported] * 500 + [notices.Left] * 50) * 2
    outcomes = {"stays": "p"} | dict.fromkeys(gone, "x")
    assert [(one.open, one.marks) for one in store.read(lambda db: db.find(Delivery))] == [
        (True, outcomes)
    ] * 20
    store.close()
