"""The SQLite file, as other programs leave it."""

import sqlite3
import threading
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from meshgate.errors import SetupError
from meshgate.storage.backends import sqlite
from meshgate.storage.rows import Project, Task
from tests.storage.conftest import Opener
from tests.storage.test_store import task


@pytest.fixture
def reopen(tmp_path):
    with closing(Opener(tmp_path, "sqlite")) as opener:
        opener().write(lambda tx: tx.put(Project("kept", 1)))
        opener.close()
        yield opener


@pytest.fixture
def other(reopen, tmp_path):
    with closing(sqlite3.connect(tmp_path / "meshgate.sqlite", check_same_thread=False)) as connection:
        yield connection


def test_a_copy_without_a_wal_gets_one_so_a_backup_holds_up_no_write(reopen, other):
    other.execute("PRAGMA journal_mode = DELETE")
    store = reopen()
    with store.backend.snapshot() as snapshot:
        store.write(lambda tx: tx.put(Project("new", 2)))
        assert [one.name for one in snapshot.find(Project)] == ["kept"]


def test_a_lock_at_the_start_is_waited_for_and_then_named(reopen, other, monkeypatch):
    other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    with monkeypatch.context() as patch, pytest.raises(SetupError, match="Close the program that has it"):
        patch.setattr(sqlite, "LOCK_WAIT_SECONDS", 0.05)
        reopen()
    threading.Timer(0.2, other.close).start()
    assert reopen().live.get(Project, "kept")


def test_a_big_batch_keeps_to_the_variables_that_older_sqlite_allows(reopen):
    store, tasks = reopen(), [task(f"t{number}") for number in range(300)]
    store.backend.writer.driver.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    store.write(lambda tx: list(map(tx.put, tasks)), [(Task, one.id) for one in tasks])
    assert store.read(lambda db: db.count(Task)) == 300


def test_changing_many_rows_opens_no_temporary_file(reopen):
    store, tasks = reopen(), [task(f"t{number}", detail="x" * 20_000) for number in range(64)]
    store.write(lambda tx: list(map(tx.put, tasks)))
    before = psutil.Process().num_fds()

    def change(tx):
        for one in tasks:
            tx.put(replace(one, detail="y" * 20_000))
        assert {one.detail[0] for one in tx.find(Task)} == {"y"}
        return psutil.Process().num_fds()

    assert store.write(change) <= before
