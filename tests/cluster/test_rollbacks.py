"""A PostgreSQL database that has lost commits, or has no room for more."""

import contextlib
import functools

import psycopg
import pytest

from meshgate.errors import SetupError, Unavailable
from meshgate.storage.backends import lines
from meshgate.storage.backends.base import FellBehind, watermark_of
from meshgate.storage.rows import HubRow, Project, Worker
from meshgate.storage.upkeep import backup
from tests.storage.conftest import Opener

ROLLED_BACK = r"has been rolled back.*restore --replace.*delete \S+\.watermark"


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def homes(tmp_path, url):
    """Two homes on one database."""
    folders = [tmp_path / "one", tmp_path / "other"]
    for folder in folders:
        folder.mkdir()
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Opener(folder, url))) for folder in folders]


def sql(url, statements):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statements)


def add(store, name):
    store.write(lambda tx: tx.put(Project(name, 1)))


def visit(home, *names):
    """Opens the store and adds projects. Gives the names of all that it has."""
    with contextlib.closing(home):
        store = home()
        for name in names:
            add(store, name)
        return {project.name for project in store.read(lambda db: db.find(Project))}


def copy_of(url):
    """Gives a function that puts the database back as it is now, even under a hub that is connected."""
    tables = "feed", "feed_author", "project"
    sql(url, "CREATE SCHEMA copy;" + "".join(f"CREATE TABLE copy.{one} AS TABLE {one};" for one in tables))
    return functools.partial(
        sql, url, "".join(f"DELETE FROM {one}; INSERT INTO {one} TABLE copy.{one};" for one in tables)
    )


def test_it_is_refused_even_after_another_home_has_written_past_the_loss(homes, url):
    one, other = homes
    visit(one, "kept")
    roll_back = copy_of(url)
    visit(one, "lost")
    roll_back()
    for names in ((), "abc"):
        visit(other, *names)
        with pytest.raises(SetupError, match=ROLLED_BACK):
            one()
    watermark_of(one.home, one.settings).path.unlink()
    assert visit(one) == {"kept", "a", "b", "c"}


def test_a_hub_that_is_connected_does_not_write_on(homes, url):
    add(store := homes[0](), "kept")
    roll_back = copy_of(url)
    add(store, "lost")
    roll_back()
    with pytest.raises(Unavailable):
        store.read(lambda db: db.find(Project))
    with pytest.raises(FellBehind, match="rolled back"):
        store.backend.begin()


def test_a_home_that_was_away_while_the_feed_was_trimmed_is_let_in(homes, monkeypatch):
    one, other = homes
    visit(one, "first")
    monkeypatch.setattr("meshgate.storage.backends.postgres.FEED_SECONDS", 0)
    visit(other, *"abcd")
    assert other().read(lambda db: db.execute("SELECT min(number) FROM feed").fetchone()[0]) > 1
    other.close()
    assert visit(one) == {"first", *"abcd"}


@pytest.mark.parametrize("emptied", [False, True])
def test_a_restore_lets_every_home_in_again_and_a_failed_one_lets_in_none(homes, url, emptied):
    one, other = homes
    visit(one, "kept")
    roll_back = copy_of(url)
    saved = b"".join(backup.pieces(one().backend)).splitlines(keepends=True)
    one.close()
    visit(one, "lost")
    visit(other, "lost too")
    sql(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public") if emptied else roll_back()

    with pytest.raises(SetupError, match=r"cut\.jsonl"):
        backup.restore(one.home, one.settings, lines.Dump(iter(saved[:-1]), "cut.jsonl"), over_data=True)
    for home in homes:
        with pytest.raises(SetupError, match=ROLLED_BACK):
            home()
    backup.restore(one.home, one.settings, lines.Dump(iter(saved), "whole.jsonl"), over_data=True)
    assert visit(other, "new") == visit(one) == {"kept", "new"}


def test_a_backup_of_several_hubs_and_workers_is_restored(homes):
    home = homes[0]
    store = home()
    for row in (HubRow("a", "a"), HubRow("b", "b"), Worker("a", "a", "", 0, {}), Worker("b", "b", "", 0, {})):
        store.write(lambda tx, row=row: tx.put(row))
    saved = b"".join(backup.pieces(store.backend)).splitlines()
    home.close()
    backup.restore(home.home, home.settings, lines.Dump(saved, "backup"), over_data=True)
    assert home().read(lambda db: (db.count(HubRow), db.count(Worker))) == (1, 1)


@pytest.mark.parametrize(
    "trigger",
    [
        "TRIGGER no_room BEFORE INSERT ON project",
        "TRIGGER no_room BEFORE INSERT ON feed",
        "CONSTRAINT TRIGGER no_room AFTER INSERT ON feed INITIALLY DEFERRED",
    ],
    ids=["a row", "the feed", "the commit"],
)
def test_a_full_disk_refuses_writes_until_there_is_room(homes, url, trigger):
    """The trigger raises the server's own error for a full disk."""
    add(store := homes[0](), "before")
    sql(
        url,
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql "
        "AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$; "
        f"CREATE {trigger} FOR EACH ROW EXECUTE FUNCTION no_room()",
    )
    with pytest.raises(Unavailable, match="Send it again"):
        add(store, "refused")
    assert store.fault == "No space left on device"
    assert not store.live.get(Project, "refused")
    assert store.read(lambda db: db.count(Project)) == 1
    sql(url, "DROP FUNCTION no_room CASCADE")
    add(store, "after")
    assert not store.fault
    assert visit(homes[0]) == {"before", "after"}
