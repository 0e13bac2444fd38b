"""A local store that is gone, cut, damaged or an old copy is never served as if it were whole."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

import gevent
import gevent.monkey
import pytest
from msgspec.structs import replace

from meshgate import home
from meshgate.errors import SetupError, Unavailable
from meshgate.storage import store as store_module
from meshgate.storage.backends import guards, lines
from meshgate.storage.backends.base import open_backend, path_of
from meshgate.storage.rows import Audit, Project, Task
from meshgate.storage.store import Damaged
from meshgate.storage.upkeep import backup, health
from tests.storage.test_store import task


@pytest.fixture(scope="module", params=["sqlite", "json"])
def new_storage(request):
    return lambda: request.param


@pytest.fixture
def path(reopen):
    """Of a store that was closed cleanly, after 20 commits."""
    store = reopen()
    for number in range(20):
        store.write(lambda tx: tx.put(Project(f"p{number}", 1)))  # noqa: B023
    reopen.close()
    return path_of(reopen.home, reopen.settings)


def data_file(path):
    return next(path.glob("journal-*")) if path.is_dir() else path


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def empty(path):
    os.truncate(data_file(path), 0)


def cut_in_half(path):
    os.truncate(data_file(path), data_file(path).stat().st_size // 2)


@pytest.mark.parametrize("lose", [delete, empty, cut_in_half])
def test_a_store_that_lost_data_is_refused_until_it_is_restored(reopen, path, lose):
    saved = b"".join(backup.pieces(reopen().backend)).splitlines()
    reopen.close()
    lose(path)
    for _ in range(2):
        with pytest.raises(SetupError, match="restore --replace"):
            reopen()
    backup.restore(reopen.home, reopen.settings, lines.Dump(saved, "the backup"), over_data=True)
    assert len(reopen().live.all(Project)) == 20


def test_an_old_copy_is_refused_until_the_watermark_is_deleted(reopen, path):
    before = data_file(path).read_bytes()
    reopen().write(lambda tx: tx.put(Project("later", 1)))
    reopen.close()
    data_file(path).write_bytes(before)
    with pytest.raises(SetupError, match="has lost its latest writes") as refusal:
        reopen()
    os.unlink(str(refusal.value).rpartition("delete ")[2].rstrip("."))
    assert len(reopen().live.all(Project)) == 20


def test_nothing_is_acknowledged_into_a_file_that_was_deleted(reopen, path):
    store = reopen()
    data_file(path).unlink()
    with pytest.raises(Unavailable):
        store.write(lambda tx: tx.put(Project("lost", 1)))
    assert "was deleted or replaced" in store.fault
    assert store.stalled


def test_only_one_process_writes_whatever_became_of_the_lock_file(reopen, path, monkeypatch):
    monkeypatch.setattr(guards, "LOCK_WAIT_SECONDS", 0)
    store = reopen()
    with pytest.raises(SetupError, match="Another meshgate process has"):
        open_backend(reopen.home, reopen.settings)
    with pytest.raises(SetupError, match="Another meshgate process has"):
        backup.restore(reopen.home, reopen.settings, [], over_data=True)
    store.write(lambda tx: tx.put(Project("later", 1)))
    assert len(reopen().live.all(Project)) == 21


def test_damage_under_a_running_hub_is_found_by_the_check(reopen, path):
    store = reopen()
    assert health.problems(store) == []
    with data_file(path).open("r+b") as file:
        file.seek(200 if path.is_dir() else 4096)
        file.write(bytes(100))
    (problem,) = health.problems(store)
    assert "is damaged" in problem


@pytest.mark.parametrize("new_storage", [lambda: "sqlite"])
def test_zeroed_pages_are_named_as_damage_and_the_rest_is_served(reopen, path, caplog):
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'audit'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    store = reopen()
    for use in (
        lambda: store.read(lambda db: db.find(Audit)),
        lambda: store.write(lambda tx: tx.find(Audit)),
    ):
        with pytest.raises(Damaged, match="will not help"):
            use()
    assert caplog.text.count("The store is damaged") == 1
    assert store.write(lambda tx: tx.put(Project("later", 1)))
    assert health.problems(store)


@pytest.mark.parametrize("new_storage", [lambda: "sqlite"])
def test_a_read_only_file_is_refused_at_the_start(reopen, path):
    with path.open("r+b") as file:  # permissions would not stop root, and a later "write version" does
        file.seek(18)
        file.write(b"\x03")
    with pytest.raises(SetupError, match=r"readonly database.*Let the hub's user write"):
        reopen()


def test_on_macos_a_sync_goes_through_the_drives_cache(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(home.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(home.fcntl, "fcntl", lambda _, command: calls.append(command))
    home.sync(tmp_path)
    assert calls == [51]


def test_a_store_is_stalled_while_its_writer_waits(reopen, monkeypatch):
    store, go_on = reopen(), gevent.event.Event()
    monkeypatch.setattr(store_module, "STALL_SECONDS", 0.01)
    gevent.sleep(0.02)
    assert not store.stalled
    write = gevent.spawn(store.write, lambda tx: go_on.wait())
    with gevent.Timeout(15):
        while not store.stalled:
            gevent.sleep(0.01)
    go_on.set()
    write.get()
    assert not store.stalled


def test_searches_hold_up_no_other_read_and_are_bounded(reopen, monkeypatch):
    store, gate = reopen(), gevent.monkey.get_original("threading", "Event")()
    monkeypatch.setattr(store_module, "MAX_SEARCHES", 24)
    searches = [gevent.spawn(store.search, lambda db: gate.wait(30)) for _ in range(24)]
    gevent.sleep(0.01)
    assert store.scan(lambda db: db.count(Project)) == 0
    with pytest.raises(Unavailable, match="24 searches"):
        store.search(lambda db: None)
    gate.set()
    assert all(search.get() for search in searches)


def test_rows_that_are_loaded_at_the_start_share_their_equal_values(reopen):
    tasks = [replace(task(f"t{number}"), active=True, owner="an owner") for number in range(3)]
    reopen().write(lambda tx: list(map(tx.put, tasks)))
    loaded = list(reopen().live.all(Task))
    assert loaded == tasks
    assert len({id(one.owner) for one in loaded}) == 1
