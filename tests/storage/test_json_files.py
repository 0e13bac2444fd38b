"""The JSON store's files: readable, self-checking, and whole after any crash."""

import json
import os

import gevent
import pytest

from meshgate.errors import SetupError, Unavailable
from meshgate.storage.backends import jsonfiles
from meshgate.storage.rows import Project


@pytest.fixture(scope="module")
def new_storage():
    return lambda: "json"


@pytest.fixture
def journal(reopen, tmp_path):
    store = reopen()
    for name in "abc":
        add(store, name)
    reopen.close()
    return tmp_path / "json/journal-000000000001.jsonl"


def add(store, name):
    store.write(lambda tx: tx.put(Project(name, 1)))


def names(store):
    return "".join(project.name for project in store.read(lambda db: db.find(Project, order="name")))


def test_each_commit_is_a_line_of_json(journal):
    commits = [json.loads(line) for line in journal.read_text().splitlines()]
    assert [(one["commit"], one["changes"][0]["put"][0]["name"]) for one in commits] == [
        (1, "a"),
        (2, "b"),
        (3, "c"),
    ]
    assert journal.stat().st_mode & 0o777 == 0o600


def test_a_last_line_torn_anywhere_is_dropped(journal, reopen):
    whole = journal.read_bytes()
    for cut in range(whole.rindex(b"\n", 0, -1) + 1, len(whole), 7):
        journal.write_bytes(whole[:cut])
        (reopen.home.path / "json.watermark").write_text("2")  # as a crash in the third commit leaves it
        add(reopen(), "z")
        assert names(reopen()) == ("abcz" if cut == len(whole) - 1 else "abz")
        reopen.close()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text + b"\n\n",
        bytes.strip,
    ],
)
def test_files_that_an_editor_saved_read_the_same(journal, reopen, resave):
    for path in journal.parent.iterdir():
        path.write_bytes(resave(path.read_bytes()))
    add(reopen(), "z")
    assert names(reopen()) == "abcz"


@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda rows: [rows[0], b"garbage\n", *rows[1:]], 2),
        (lambda rows: [rows[0], rows[1].replace(b'"b"', b'"x"'), rows[2]], 2),
        (lambda rows: [rows[0], rows[2]], 2),
        (lambda rows: [*rows[:2], rows[2][:30] + b"\n"], 3),
    ],
)
def test_other_damage_stops_the_start_and_changes_nothing(journal, reopen, damage, line):
    damaged = b"".join(damage(journal.read_bytes().splitlines(keepends=True)))
    journal.write_bytes(damaged)
    with pytest.raises(SetupError, match=f"{journal.name}, line {line}"):
        reopen()
    assert journal.read_bytes() == damaged


@pytest.mark.parametrize("name", ["snapshot.jsonl", "journal-000000000001.jsonl"])
def test_a_missing_file_stops_the_start(journal, reopen, name):
    journal.with_name(name).unlink()
    with pytest.raises(SetupError, match=name):
        reopen()


def test_a_snapshot_that_was_cut_short_stops_the_start(journal, reopen):
    snapshot = journal.with_name("snapshot.jsonl")
    snapshot.write_bytes(b"".join(snapshot.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(SetupError, match="ends too soon"):
        reopen()


def test_a_failed_append_is_cut_off(journal, reopen, monkeypatch):
    store, sync, failures = reopen(), os.fsync, [OSError(28, "No space left on device")]
    add(store, "d")

    def fail_once(descriptor):
        if failures:
            raise failures.pop()
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(Unavailable):
        add(store, "x")
    assert b'"x"' not in journal.read_bytes()
    add(store, "e")
    assert names(store) == names(reopen()) == "abcde"


def test_a_long_journal_becomes_a_snapshot_while_writes_go_on(journal, reopen, monkeypatch):
    monkeypatch.setattr(jsonfiles, "MIN_JOURNAL_BYTES", 0)
    store = reopen()
    for name in "defg":
        add(store, name)
    with gevent.Timeout(15):
        while journal.exists():
            gevent.sleep(0.01)
    add(store, "h")
    assert b'"c"' in journal.with_name("snapshot.jsonl").read_bytes()
    assert names(reopen()) == "abcdefgh"
