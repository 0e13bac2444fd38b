"""What the writer does when its store, or a write, fails in an unusual way."""

import tracemalloc

import gevent
import pytest

from meshgate.errors import BadRequest, Conflict, Unavailable
from meshgate.storage.backends.sqlite import Sqlite
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.rows import Project, Task
from meshgate.storage.store import Store
from tests.storage.conftest import Opener
from tests.storage.test_store import task, together


def test_a_store_that_is_lost_in_a_batch_is_waited_for_once_and_not_once_a_write(reopen, monkeypatch):
    store, tries = reopen(), []

    def begin():
        tries.append(1)
        raise TimeoutError("no answer")

    def lose(tx):
        monkeypatch.setattr(store.backend, "begin", begin)
        raise ConnectionResetError

    assert together(store, lose, *[lambda tx: tx.put(Project("a", 1))] * 20) == [Unavailable] * 21
    assert len(tries) == 1
    monkeypatch.undo()
    assert store.write(lambda tx: tx.put(Project("a", 1)))


def test_a_writer_that_cannot_go_on_has_the_hub_replaced(tmp_path, monkeypatch):
    lost = gevent.event.AsyncResult()
    store = Store(Sqlite(tmp_path / "store"), Bus(), lost.set)
    with monkeypatch.context() as patch:
        patch.setattr(store.backend, "begin", lambda: patch.undo() or int("a commit that cannot be read"))
        write = gevent.spawn(store.write, lambda tx: None)
        assert "writer failed" in lost.get(timeout=30)
    write.join(30)
    store.close()


def test_text_that_postgresql_refuses_is_not_taken_for_an_outage(postgres, tmp_path):
    reopen = Opener(tmp_path, postgres.new_database())
    store, good = reopen(), task("good")
    writes = [lambda tx: tx.put(good), lambda tx: tx.put(task("\0")), lambda tx: tx.get(Task, "\0")]
    assert together(store, *writes) == [good, BadRequest, BadRequest]
    with pytest.raises(BadRequest, match="NUL"):
        store.read(lambda db: db.find(Task, context_id="\0"))
    assert (store.fault, store.read(lambda db: db.find(Task))) == ("", [good])
    reopen.close()


def test_a_row_that_is_rewritten_in_one_write_is_not_kept_in_every_version(reopen):
    """As a broadcast's row is, for each member that answers or leaves."""
    store, first = reopen(), Project("p", 1)

    def rewrite(tx):
        for _ in range(200):
            tx.put(Project("p", 2, labels={"description": "x" * 100_000 + str(tx.edits)}))
        held.append(tracemalloc.get_traced_memory()[0])
        raise Conflict("no")

    store.write(lambda tx: tx.put(first))
    held = []
    tracemalloc.start()
    try:
        assert together(store, rewrite) == [Conflict]
    finally:
        tracemalloc.stop()
    assert held[0] < 2_000_000
    assert list(store.live.all(Project)) == [first]
