"""Leases and waits, on a real store and a clock that the test moves."""

import errno
import types

import gevent
import pytest
from msgspec.structs import replace

from meshgate.errors import Unavailable
from meshgate.gateway.executors.worker_slots import WorkerExecutor
from meshgate.gateway.executors.workers import WorkerRegistry
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks import absences, deadlines
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.gateway.tasks.queues import Queues
from meshgate.home import Home
from meshgate.storage.backends.sqlite import Sqlite
from meshgate.storage.chores import repeat
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.notices import ForWorker
from meshgate.storage.rows import Event, PresetRow, Task, Worker
from meshgate.storage.store import Store
from meshgate.wire import a2a, worker
from meshgate.wire.presets import Preset
from meshgate.wire.text import now_us
from meshgate.worker_lock import WorkerLock


class Rig:
    def __init__(self, folder):
        self.now = 0.0
        self.home, self.store = Home(folder), Store(Sqlite(folder / "store"), Bus(), pytest.fail)
        self.store.listen(ForWorker, lambda _: None)
        self.lifecycle, self.followers = (
            Lifecycle(Stats(), Queues(self.store.live, 10)),
            Followers(self.store),
        )
        self.lifecycle.executors["worker"] = WorkerExecutor(self.lifecycle, 0)
        self.registry = WorkerRegistry(self.lifecycle, id)
        self.store.write(lambda tx: tx.put(PresetRow("echo", 1, True, Preset("echo"))))

    def start_clocks(self):
        """As a hub that starts does."""
        self.lifecycle.run_seconds = {}
        self.deadlines = deadlines.Deadlines(self.store, self.lifecycle, self.registry, self.home, 0)
        self.absences = absences.Absences(self.store, self.lifecycle, 300_000)

    def submit(self):
        task = Task("t", "in", "owner", "context", "echo", 1, 1)
        message = a2a.Message("m", "ROLE_USER", [a2a.Part("hi")])
        self.store.write(lambda tx: self.lifecycle.submit(tx, task, message))

    def attach(self, **options):
        offer = worker.Offer(1, "w", "label", "1", [Preset("echo", publish=False, **options)])
        self.store.write(lambda tx: self.registry.attach(tx, offer, "hub", "link", "admin"))

    def lock(self):
        """Makes the worker a local one."""
        lock = WorkerLock(self.home.worker_lock("w"))
        lock.acquire()
        return lock

    def detach(self, hung_up=False):
        self.store.write(lambda tx: self.registry.detach(tx, "w", "link", hung_up))

    def after(self, seconds):
        """The task's phase or error, once so much time has passed."""
        for passed in [0, *[1] * seconds]:
            self.now += passed
            self.deadlines.sweep()
            self.absences.sweep()
        task = self.store.read(lambda db: db.get(Task, "t"))
        return task.phase or task.error


@pytest.fixture
def rig(tmp_path, monkeypatch):
    made = Rig(tmp_path)
    monkeypatch.setattr(deadlines, "time", types.SimpleNamespace(monotonic=lambda: made.now))
    monkeypatch.setattr(absences, "now_us", lambda: now_us() + int(made.now * 1e6))
    made.start_clocks()
    made.submit()
    yield made
    made.store.close()


def test_a_task_waits_for_a_worker_says_so_and_at_last_gives_up(rig):
    assert rig.after(4) == "ready"
    assert "Waiting for a worker" in rig.store.live.get(Task, "t").status_text
    assert (rig.after(55), rig.absences.is_long("echo")) == ("ready", False)
    assert (rig.after(2), rig.absences.is_long("echo")) == ("ready", True)
    assert [rig.after(235), rig.after(6)] == ["ready", "no_worker"]


def test_a_timeout_counts_only_the_time_in_which_the_turn_could_run_and_report(rig):
    rig.attach(timeout=5)
    assert rig.after(2) == "running"
    rig.now += 40  # the hub itself stood still
    assert rig.after(0) == "running"
    rig.store.fault = "locked"
    assert rig.after(20) == "running"
    rig.store.fault = ""
    rig.detach()
    assert rig.after(20) == "running"
    rig.attach(timeout=5)
    assert [rig.after(1), rig.after(2)] == ["running", "timeout"]


@pytest.mark.parametrize(("life", "least", "most"), [(1, 600, 601), (7, 600, 1200), (250, 600, 750)])
def test_restarts_do_not_keep_a_turn_from_timing_out(rig, life, least, most):
    rig.attach(timeout=600)
    while rig.after(life) == "running" and rig.now <= most:
        rig.start_clocks()
    assert (rig.after(0), least < rig.now <= most) == ("timeout", True)


def test_a_turn_that_suspends_after_an_outage_is_not_charged_for_it(rig):
    rig.attach(timeout=10, durable=True)
    rig.after(4)
    rig.start_clocks()
    task = replace(rig.store.live.get(Task, "t"), started=now_us() - 3600 * 10**6)
    rig.store.write(lambda tx: rig.lifecycle.suspend(tx, task, "Sleeping."))
    rig.store.write(lambda tx: rig.lifecycle.resume(tx, tx.need(Task, "t")))
    assert [rig.after(4), rig.after(3)] == ["running", "timeout"]


@pytest.mark.parametrize(
    ("read", "rebooted", "outcome"),
    [
        ("an earlier run", False, "ready"),
        ("an earlier run", True, "worker_lost"),
        ("this run", False, "worker_lost"),
        ("no run", False, "worker_lost"),  # reading this one may have killed it
    ],
)
def test_a_dead_workers_task_is_queued_again_only_if_it_surely_never_began(rig, read, rebooted, outcome):
    lock = rig.lock()
    rig.attach()
    started = rig.store.live.get(Task, "t").started
    lock.note_start({"an earlier run": started - 1, "this run": started, "no run": 0}[read])
    rig.detach()
    assert rig.after(40) == "running"  # until its supervisor has found it wedged
    lock.release()
    if rebooted:
        rig.start_clocks()
    assert rig.after(0) == outcome


def test_a_silent_worker_that_lives_may_yet_begin_its_task_so_that_is_not_run_again(rig):
    lock = rig.lock()
    lock.note_start(1)
    rig.attach()
    rig.detach()
    assert [rig.after(44), rig.after(2)] == ["running", "worker_lost"]
    lock.release()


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
