"""A migration is all or nothing, and keeps earlier releases away from what it wrote."""

import errno
import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from unittest import mock

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from meshgate.errors import SetupError
from meshgate.home import Home
from meshgate.settings import Settings
from meshgate.storage import chunks
from meshgate.storage.backends import lines, sqlite
from meshgate.storage.backends import postgres as postgres_backend
from meshgate.storage.backends.base import open_backend
from meshgate.storage.changes import Change
from meshgate.storage.migrations import local, steps, streams
from meshgate.storage.rows import FORMAT, Event, PresetRow, Task
from meshgate.storage.tables import BY_NAME
from meshgate.storage.upkeep import backup
from meshgate.wire.json import encode
from tests.storage.old_stores import OldStore
from tests.support.hubs import ROOT, until

KILL_EVERY = int(os.environ.get("KILL_EVERY", "17"))  # lines; 1 takes about a minute

on_each_store = pytest.mark.parametrize("kind", ["sqlite", "json", "postgres"])
on_local_stores = pytest.mark.parametrize("kind", ["sqlite", "json"])
on_sql_stores = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


@pytest.fixture
def old(tmp_path, kind, postgres):
    return OldStore(tmp_path / "home", kind, postgres)


def refused_unchanged(old, why):
    before = old.contents()
    with pytest.raises(SetupError, match=why):
        old.open()
    assert old.contents() == before
    assert not (old.home / ".migrating").exists()


@on_each_store
def test_tasks_say_what_format_1_hid_in_strings(old):
    with old.open() as backend:
        tasks, presets = backend.writer.find(Task), backend.writer.find(PresetRow)
    assert {(task.origin, task.executor, task.project) for task in tasks} == {
        ("a2a", "worker", ""),
        ("mesh", "worker", "team"),
        ("mesh", "remote", "bridged"),
    }
    assert {task.caller for task in tasks} >= {
        "member:team/alice",
        "member:bridged/carol",
        "address:127.0.0.1",
        "token",
    }
    assert all(task.id.endswith(task.short) and task.short and task.heard == task.input for task in tasks)
    assert {preset.name for preset in presets} == {"clerk", "files", "slow"}


@pytest.mark.parametrize("kind", ["sqlite", "json", "postgres", "backup"])
def test_streamed_text_is_packed(old):
    if old.kind == "backup":
        saved = lines.Dump((old.home / "backup.jsonl").read_bytes().splitlines(), "")
        backup.restore(Home(old.home), Settings(), saved, over_data=False)
    for _ in range(2):
        with old.open() as backend:
            rows = backend.writer.find(Event, task=old.expected["stream"][0][1]["task"]["id"], order="seq")
        assert [(row.seq, row.count) for row in rows if row.count > 1] == [(4, 4)]


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.none() | st.text(max_size=5)), max_size=40),
    st.integers(1, 9),
)
@settings(max_examples=50)
def test_packing_loses_no_event_however_streams_were_mixed(written, batch):
    events, last = [], Counter()
    for task, text in written:
        last[task] += 1
        artifact = {"artifactId": "result", "parts": [{"text": text}], "name": "result"}
        body = encode({"artifactUpdate": {"artifact": artifact, "append": True}} if text is not None else {})
        events.append(
            Event(task, last[task], 0, "status" if text is None else "artifact", len(body), Raw(body))
        )
    changes = [Change("event", events[start : start + batch]) for start in range(0, len(events), batch)]
    with mock.patch.object(streams, "OPEN_ROWS", 2):
        rows = [row for change in streams.packed(changes, 1) for row in change.put]
    unpacked = [event for row in rows for event in chunks.unpacked(row)]
    assert sorted(map(encode, unpacked)) == sorted(map(encode, events))


@on_sql_stores
def test_a_migrated_store_has_the_schema_of_a_new_one(old, tmp_path, postgres):
    def schema(backend):
        queries = ["SELECT name, sql FROM sqlite_master WHERE type = 'index'"]
        queries += [f"SELECT '{name}', name, type, pk FROM pragma_table_info('{name}')" for name in BY_NAME]
        queries += ["SELECT name FROM sqlite_master"]
        if old.kind == "postgres":
            columns = "SELECT table_name, column_name, data_type, is_nullable FROM information_schema.columns"
            queries = ["SELECT indexdef FROM pg_indexes", f"{columns} WHERE table_schema = 'public'"]
        return {row for query in queries for row in backend.writer.execute(query).fetchall()}

    new = Settings(storage=postgres.new_database() if old.kind == "postgres" else "sqlite")
    with old.open() as migrated, closing(open_backend(Home(tmp_path), new)) as fresh:
        assert schema(migrated) == schema(fresh)


@pytest.mark.parametrize("kind", ["sqlite"])
def test_no_table_has_changed_its_key(old):
    """A journal of an earlier format deletes rows by their keys, which no step converts."""
    with closing(sqlite3.connect(old.home / "meshgate.sqlite")) as db:
        for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            key = db.execute(f"SELECT name FROM pragma_table_info('{name}') WHERE pk ORDER BY pk")
            assert name not in BY_NAME or tuple(column for (column,) in key) == BY_NAME[name].key
            assert name in BY_NAME or steps.converts(name, 1)


@on_local_stores
def test_the_old_store_is_kept_and_the_log_says_where(old, caplog):
    before = old.contents()
    with caplog.at_level("INFO"):
        old.rows()
    assert f"from storage format 1 to {FORMAT}" in caplog.text
    assert str(old.home / "format-1") in caplog.text
    assert old.contents() != before
    old.home /= "format-1"
    assert old.contents() == before
    assert old.home.stat().st_mode & 0o777 == 0o700


@on_each_store
def test_a_migration_that_is_killed_anywhere_is_done_by_the_next_start(tmp_path, kind, postgres):
    whole, half_done = OldStore(tmp_path / "whole", kind, postgres).rows(), 0
    command = [sys.executable, "-m", "tests.storage.kill_migrations"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT
    ) as killer:
        for fatal in itertools.count(KILL_EVERY, KILL_EVERY):
            old = OldStore(tmp_path / str(fatal), kind, postgres)
            print(old.home, old.storage, fatal, sep="\t", file=killer.stdin, flush=True)
            status = int(killer.stdout.readline())
            half_done += (old.home / ".migrating").exists() or kind == "postgres"
            assert old.rows() == whole, fatal
            assert kind == "postgres" or list(old.home.glob("format-1/*"))
            if status != 9:
                break
    assert (status, half_done > 1) == (0, True)


@on_local_stores
def test_too_little_disk_is_seen_beforehand(old, monkeypatch):
    usage = shutil.disk_usage(old.home)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused_unchanged(old, r"too little disk.*needs \d+ MB.*Free some space")


@on_local_stores
def test_a_disk_that_fills_during_the_copy_is_named(old, monkeypatch):
    def fail(_path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(local, "sync", fail)
    refused_unchanged(old, "too little disk.*became full")


@pytest.mark.parametrize("kind", ["json"])
def test_a_disk_that_fills_is_left_without_the_scratch_index(old, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", fail)
    refused_unchanged(old, "too little disk.*became full")
    assert [path.name for path in old.home.iterdir() if path.is_dir()] == ["json"]


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_disk_that_fills_during_the_conversion_is_named(old, monkeypatch):
    fill = local._fill
    limited = lambda new, *rest: new.execute("PRAGMA max_page_count = 1").fetchall() and fill(new, *rest)  # noqa: E731
    monkeypatch.setattr(local, "_fill", limited)
    refused_unchanged(old, "too little disk.*became full")


@on_each_store
def test_a_damaged_row_stops_it(old):
    if old.kind == "json":
        (journal,) = old.home.glob("json/journal-*")
        journal.write_bytes(journal.read_bytes().replace(b"No rooms.", b"No r00ms."))
    else:
        old.sql("UPDATE task SET state = 'TASK_ST' WHERE error = 'executor'")
    refused_unchanged(old, "damaged.*estore a backup")


@pytest.mark.parametrize("kind", ["sqlite"])
def test_damaged_pages_stop_it_even_in_a_table_that_it_only_copies(old):
    path = old.home / "meshgate.sqlite"
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'message'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    before = path.read_bytes()
    with pytest.raises(SetupError, match=r"damaged.*estore a backup"):
        old.open()
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ["sqlite"])
def test_it_waits_for_whoever_has_the_file_open(old, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT_SECONDS", 0.05)
    with closing(sqlite3.connect(old.home / "meshgate.sqlite")) as earlier_hub:
        earlier_hub.executescript("PRAGMA journal_mode = WAL; SELECT * FROM task")
        with pytest.raises(SetupError, match="Close the program that has it open"):
            old.open()
    assert old.rows()


@pytest.mark.parametrize("kind", ["postgres"])
def test_it_waits_for_earlier_hubs_and_then_leaves_them_a_gap_in_the_feed(old, monkeypatch):
    """These are the statements with which the hubs of format 1 claim a database, and begin each write."""
    monkeypatch.setattr(postgres_backend, "PATIENCE_SECONDS", 0.1)
    with psycopg.connect(old.storage, autocommit=True) as earlier_hub:
        earlier_hub.execute(f"SELECT pg_advisory_lock_shared({0x6D657368_02})")
        (seen,) = earlier_hub.execute("SELECT max(number) FROM feed").fetchone()
        refused_unchanged(old, "hubs of an earlier release use it.*Stop them all")
        earlier_hub.execute("SELECT pg_advisory_unlock_all()")
        old.rows()
        unseen = earlier_hub.execute(f"SELECT number, body FROM feed WHERE number > {seen} ORDER BY 1")
        assert unseen.fetchone()[0] != seen + 1


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_hub_that_reconnects_to_a_newer_format_does_not_write(old):
    with old.open() as backend:
        backend.writer.driver.close()
        old.sql("UPDATE setting SET value = '99' WHERE name = 'format'")
        with pytest.raises(SetupError, match="format 99"):
            until(backend.begin, 5)


@on_each_store
def test_a_backup_of_an_old_store_leaves_it_as_it_is(old, tmp_path):
    before, home = old.contents(), Home(tmp_path)
    with closing(backup.open_existing(Home(old.home), Settings(storage=old.storage))) as backend:
        saved = b"".join(backup.pieces(backend)).splitlines()
    assert old.contents() == before
    backup.restore(home, Settings(), lines.Dump(saved, "the backup"), over_data=False)
    with old.open() as migrated, closing(open_backend(home, Settings())) as restored:
        assert restored.writer.find(Task, order="id") == migrated.writer.find(Task, order="id")
