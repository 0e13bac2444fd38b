"""A process that may start no further thread is slowed, and loses nothing."""

import threading

import pytest

from meshgate.client.mesh.reactor import reactor
from meshgate.client.pool import Pool
from tests.support.hubs import until


@pytest.fixture
def limit(monkeypatch):
    """While it is set, no pool gets a new thread. `refused` counts the attempts."""
    reached, start = threading.Event(), threading.Thread.start
    reached.refused = 0

    def limited(thread):
        if reached.is_set() and thread.name in ("limited", "meshgate-callback"):
            reached.refused += 1
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    return reached


def test_jobs_take_turns_on_the_threads_that_there_are(limit):
    pool, began, go, done = Pool("limited"), threading.Event(), threading.Event(), []
    pool.run([lambda: (began.set(), go.wait(30))])
    assert began.wait(30)
    limit.set()
    pool.run([lambda number=number: done.append(number) for number in range(3)])
    go.set()
    until(lambda: done == [0, 1, 2])
    pool.close()


def test_members_carry_on_once_a_thread_can_be_had(join, limit, monkeypatch):
    alice, heard = join("alice"), []
    join("bob", on_message=heard.append)
    monkeypatch.setattr(reactor, "_pool", Pool("meshgate-callback"))  # with no idle thread
    limit.set()
    sent = alice.send("bob", "hello")
    until(lambda: limit.refused)
    limit.clear()
    assert (sent.wait(), len(heard)) == ({"bob": "delivered"}, 1)
