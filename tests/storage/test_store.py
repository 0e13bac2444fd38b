"""The writer's promises, on each store."""

import gevent
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.errors import Conflict, SetupError
from meshgate.storage.backends import lines
from meshgate.storage.changes import Change
from meshgate.storage.notices import CallerClosed
from meshgate.storage.rows import Event, Member, Project, Setting, Task


def task(name, **fields):
    return Task(name, "in", "owner", "context", "preset", 1, 2, **fields)


def together(store, *writes):
    """Submits them before the writer can run, so that they form one batch."""

    def attempt(write):
        try:
            return store.write(write)
        except Exception as error:
            return type(error)

    return [job.value for job in gevent.joinall([gevent.spawn(attempt, write) for write in writes])]


def test_rows_come_back_as_they_were(reopen):
    rows = [
        Project("p", 2**60, labels={"description": "nul \0 ☃"}),
        task("t", active=True, phase="ready", trace=True),
        Event("t", 1, 5, "message", 9, msgspec.Raw(b'{"a":"\\u0000"}')),
    ]
    reopen().write(lambda tx: [tx.put(row) for row in rows])
    store = reopen()
    assert store.read(lambda db: [db.get(Project, "p"), db.get(Task, "t"), db.get(Event, ("t", 1))]) == rows
    assert list(store.live.all(Task)) == rows[1:2]


def test_a_batch_is_one_commit_and_is_heard_of_only_once_it_is_readable(reopen):
    store, heard, commits = reopen(), [], []
    store.listen(
        CallerClosed, lambda notice: heard.append((notice.caller, store.read(lambda db: db.count(Project))))
    )
    store.after_each_commit(lambda: commits.append(len(heard)))

    def create(name):
        def write(tx):
            tx.put(Project(name, 1))
            tx.notify(CallerClosed(name))
            assert store.read(lambda db: db.count(Project)) == 0

        return write

    assert together(store, *map(create, "abc")) == [None] * 3
    assert (heard, commits) == ([("a", 3), ("b", 3), ("c", 3)], [3])


@pytest.mark.parametrize("error", [Conflict, ZeroDivisionError])
def test_a_write_that_fails_fails_alone_and_leaves_nothing(reopen, error):
    store, heard = reopen(), []
    store.listen(CallerClosed, heard.append)

    def spoil(tx):
        tx.delete(tx.need(Project, "a"))
        tx.put(Member("p", "ghost"))
        tx.find(Member)
        tx.notify(CallerClosed("ghost"))
        raise error("no")

    a, b = Project("a", 1), Project("b", 2)
    assert together(store, lambda tx: tx.put(a), spoil, lambda tx: tx.put(b)) == [a, error, b]
    assert (list(store.live.all(Project)), heard) == ([a, b], [])
    assert reopen().read(lambda db: (db.find(Project, order="name"), db.count(Member))) == ([a, b], 0)


def test_a_newer_format_is_refused_untouched(reopen, tmp_path):
    store = reopen()
    if reopen.settings.storage == "json":
        (tmp_path / "json/snapshot.jsonl").write_bytes(lines.seal({"format": 99}))
    else:
        store.backend.writer.apply([Change("setting", [Setting("format", "99")])])
    reopen.close()
    files = [path for path in tmp_path.rglob("*") if path.suffix in (".jsonl", ".sqlite")]
    before = [path.read_bytes() for path in files]
    with pytest.raises(SetupError, match="format 99"):
        reopen()
    assert [path.read_bytes() for path in files] == before


def test_memory_and_disk_agree_with_a_plain_dict(reopen):
    store, model = reopen(), {}
    step = st.tuples(
        st.sampled_from("abcde"), st.sampled_from([None, "", "ready", "held"]), st.sampled_from("xy")
    )

    @settings(max_examples=60)
    @given(st.lists(step, max_size=6), st.booleans())
    def check(steps, fails):
        rows = [
            (name, phase, task(name, active=bool(phase), phase=phase or "", session=key))
            for name, phase, key in steps
        ]

        def write(tx):
            for name, phase, row in rows:
                tx.delete(row) if phase is None else tx.put(row)
                assert tx.get(Task, name) == (None if phase is None else row)
            if fails:
                raise Conflict("no")

        assert together(store, write) == [Conflict if fails else None]
        for name, phase, row in [] if fails else rows:
            model.pop(name, None) if phase is None else model.update({name: row})
        assert set(store.read(lambda db: db.find(Task))) == set(model.values())
        for key in "xy":
            expected = {row for row in model.values() if row.active and row.session == key}
            assert set(store.live.group(Task, "session", key)) == expected

    check()
    assert set(reopen().read(lambda db: db.find(Task))) == set(model.values())
