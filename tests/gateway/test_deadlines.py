"""Leases and waits, on a real store and a clock that the test moves."""

import errno
import types

import gevent
import pytest

from meshgate.errors import Unavailable
from meshgate.gateway.executors.workers import WorkerRegistry
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks import deadlines
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.home import Home
from meshgate.storage.backends.sqlite import Sqlite
from meshgate.storage.chores import repeat
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.notices import ForWorker
from meshgate.storage.rows import Event, Task, Worker
from meshgate.storage.store import Store
from meshgate.wire import a2a, worker
from meshgate.wire.presets import Preset


class Rig:
    def __init__(self, folder):
        self.now = 0.0
        self.home, self.lifecycle = Home(folder), Lifecycle(Stats())
        self.store = Store(Sqlite(folder / "store"), Bus(), pytest.fail)
        self.store.listen(ForWorker, lambda _: None)
        self.followers, self.registry = Followers(self.store), WorkerRegistry(self.lifecycle, 1000, id)
        self.lifecycle.executors["worker"] = self.registry
        self.deadlines = deadlines.Deadlines(self.store, self.lifecycle, self.registry, self.home, 0)

    def submit(self):
        task = Task("t", "in", "owner", "context", "echo", 1, 1)
        message = a2a.Message("m", "ROLE_USER", [a2a.Part("hi")])
        self.store.write(lambda tx: self.lifecycle.submit(tx, task, message))

    def attach(self, **options):
        offer = worker.Offer(1, "w", "label", "1", [Preset("echo", publish=False, **options)])
        self.store.write(lambda tx: self.registry.attach(tx, offer, "hub", "link"))

    def detach(self, hung_up=False):
        self.store.write(lambda tx: self.registry.detach(tx, "w", "link", hung_up))

    def after(self, seconds):
        """The task's phase or error, once so much time has passed."""
        self.deadlines.sweep()
        self.now += seconds
        self.deadlines.sweep()
        task = self.store.read(lambda db: db.get(Task, "t"))
        return task.phase or task.error


@pytest.fixture
def rig(tmp_path, monkeypatch):
    made = Rig(tmp_path)
    monkeypatch.setattr(deadlines, "time", types.SimpleNamespace(monotonic=lambda: made.now))
    made.submit()
    yield made
    made.store.close()


def test_a_task_waits_30_seconds_for_a_worker(rig):
    assert [rig.after(29), rig.after(2)] == ["ready", "no_worker"]


def test_a_worker_that_comes_in_time_runs_it(rig):
    rig.after(29)
    rig.attach()
    assert rig.after(1000) == "running"


@pytest.mark.parametrize(("hung_up", "lease"), [(False, 30), (True, 5)])
def test_a_lease_begins_again_each_time_the_socket_closes(rig, hung_up, lease):
    for _ in range(2):
        rig.attach()
        assert rig.after(1000) == "running"
        rig.detach(hung_up)
        assert rig.after(lease - 1) == "running"
    assert rig.after(2) == "worker_lost"


def test_a_task_that_may_be_retried_waits_for_the_next_worker(rig):
    rig.attach(retries=1)
    rig.detach()
    assert [rig.after(31), rig.after(29)] == ["ready", "ready"]
    rig.attach(retries=1)
    rig.detach()
    assert rig.after(31) == "worker_lost"


def test_sweeping_goes_on_after_the_hub_ran_out_of_files(rig, monkeypatch):
    def has_died(_):
        monkeypatch.setattr(rig.home, "has_died", lambda _: True)
        raise OSError(errno.EMFILE, "Too many open files")

    rig.attach()
    rig.detach()
    monkeypatch.setattr(rig.home, "has_died", has_died)
    sweeping = gevent.spawn(repeat, rig.deadlines.sweep, 0.2)
    while rig.store.live.all(Worker):
        sweeping.join(0.02)
        assert not sweeping.dead
    sweeping.kill()


def test_a_follower_whose_events_were_pruned_ends_and_does_not_spin(rig):
    with rig.followers.follow("t") as follower:
        follower.know(1)
        rig.store.write(lambda tx: tx.purge(Event, task="t"))
        with pytest.raises(Unavailable, match="pruned"):
            follower.take()
