"""Many members leave at once, when their hub has gone or their sockets close."""

import gevent
import msgspec
import pytest

from meshgate.mesh import switchboard
from meshgate.mesh.draft import Draft, compose
from meshgate.mesh.exchange import Exchange
from meshgate.mesh.outlet import Outlet
from meshgate.storage.backends.sqlite import Sqlite
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.rows import Delivery, Presence, Project
from meshgate.storage.store import Store

GONE = [f"m{number:02}" for number in range(50)]


class Scene:
    """In each of two projects, ten broadcasts are open. It stands in for the socket of the first's sender."""

    def __init__(self, folder):
        self.store, self.exchange = Store(Sqlite(folder / "store"), Bus(), pytest.fail), Exchange(1000)
        self.board, self.writes = switchboard.Switchboard(self.store), []
        self.store.write(self._broadcast)
        self.board.plug(self.member("sender"), Outlet(self))

    def member(self, name):
        return self.store.live.get(Presence, ("a", name))

    def send(self, *frames):
        self.writes.append(list(map(msgspec.json.decode, frames)))

    def heard(self):
        while self.board.touched:
            gevent.sleep(0.001)
        frames = [frame for write in self.writes for frame in write]
        return [(one.get("status", one["type"]), one.get("to") or one["peer"]["name"]) for one in frames]

    def _broadcast(self, tx):
        for project in "ab":
            tx.put(Project(project, 1))
            for name in ("sender", "stays", *GONE):
                hub = "gone" if name in GONE else "here"
                self.exchange.join(tx, Presence(project, name, project + name, hub))
            for _ in range(10):
                draft = Draft(project, "sender", compose(None, "hi", []))
                self.exchange.post(tx, tx.need(Presence, (project, "sender")), draft)


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    yield scene
    scene.store.close()


ALL_TOLD = [("disconnected", name) for name in GONE] * 10 + [("presence_left", name) for name in GONE]


def test_a_lost_hubs_members_cost_one_rewrite_of_each_open_broadcast(scene):
    edits = scene.store.write(lambda tx: scene.exchange.clear_hub(tx, "gone", "hub_shutdown") or tx.edits)
    assert edits == 2 * (50 + 10)
    assert scene.heard() == ALL_TOLD
    outcomes = {"stays": "p"} | dict.fromkeys(GONE, "x")
    stored = scene.store.read(lambda db: db.find(Delivery))
    assert [(one.open, one.marks) for one in stored] == [(True, outcomes)] * 20


def test_so_do_sockets_that_close_in_one_commit(scene):
    def close(tx):
        for name in GONE:
            scene.exchange.leave_with_others(tx, scene.member(name), "connection_closed")
        return tx

    assert scene.store.write(close).edits == 50 + 10
    assert scene.heard() == ALL_TOLD


def test_a_name_is_free_in_the_commit_in_which_its_socket_closed(scene):
    again = Presence("a", "m00", "again", "here")

    def reconnect(tx):
        scene.exchange.leave_with_others(tx, scene.member("m00"), "connection_closed")
        scene.exchange.join(tx, again)

    scene.store.write(reconnect)
    assert scene.member("m00") == again
    assert scene.heard()[10:] == [("presence_left", "m00"), ("presence_joined", "m00")]


def test_a_flood_of_frames_goes_out_in_order_between_other_work(scene, monkeypatch):
    send = scene.send
    monkeypatch.setattr(switchboard, "FLUSH_FRAMES", 100)
    monkeypatch.setattr(switchboard, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(scene, "send", lambda *frames: (send(*frames), senders.add(gevent.getcurrent())))
    senders = set()
    scene.store.write(lambda tx: scene.exchange.clear_hub(tx, "gone", "hub_shutdown"))
    assert scene.heard() == ALL_TOLD
    assert (list(map(len, scene.writes)), len(senders)) == ([100] * 5 + [50], 6)


def test_members_of_a_stopping_hub_hear_at_once_of_all_but_themselves(scene, monkeypatch):
    monkeypatch.setattr(switchboard, "FLUSH_FRAMES", 1)
    monkeypatch.setattr(switchboard, "FLUSH_SECONDS", 0)
    scene.store.write(lambda tx: scene.exchange.clear_hub(tx, "here", "hub_shutdown"))
    assert len(scene.writes) == 1
    assert scene.heard() == [("disconnected", "stays")] * 10 + [("presence_left", "stays")]
