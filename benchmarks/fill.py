"""Fills a SQLite store with copies of one task and one mesh message that a real hub wrote."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from meshgate.storage import rows
from meshgate.storage.tables import TABLES, Row

_STEP_US = 2000  # a million fit into the hour for which repeats are remembered
_TIMES = ("created", "updated", "submitted", "started", "at")
_DIGEST = {"digest": "lower(hex(randomblob(16)))"}


def multiply(home: Path, count: int) -> None:
    """The hub has stopped, with exactly one of each. Afterwards it has `count`."""
    with _copying(home, count) as db:
        _tasks(db, count)
        _messages(db, count)


def multiply_sleeper(home: Path, count: int) -> None:
    """The hub has stopped, with one task, which sleeps. Afterwards it has `count`."""
    with _copying(home, count) as db:
        ids = _tasks(db, count)
        _copy(db, rows.Step, count, ids)
        _copy(db, rows.Timer, count, ids)


@contextlib.contextmanager
def _copying(home: Path, count: int) -> Iterator[sqlite3.Connection]:
    """One transaction, in which the table `copies` has a row for each copy to be made."""
    with contextlib.closing(sqlite3.connect(home / "meshgate.sqlite", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        db.execute("BEGIN")
        db.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY)")
        db.executemany("INSERT INTO copies VALUES (?)", zip(range(2, count + 1)))
        yield db
        db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL")


def _tasks(db: sqlite3.Connection, count: int) -> dict[str, str]:
    """Gives the ids that it replaced, for copies of the task's other rows."""
    [(task, context, session)] = db.execute("SELECT id, context_id, session FROM task")
    ids = {task: _id(1), context: _id(2)}
    new_session = f"printf('%0{len(session)}x', n)"
    _copy(db, rows.Task, count, ids, session=new_session, short="printf('%08x', n)")
    _copy(db, rows.Event, count, ids)
    _copy(db, rows.Session, count, ids, id=new_session, worker="''")
    _copy(db, rows.IdempotencyKey, count, ids, **_DIGEST)
    db.execute("UPDATE tally SET count = ?", [count])
    return ids


def _messages(db: sqlite3.Connection, count: int) -> None:
    [(message, project)] = db.execute("SELECT id, project FROM message_id")
    ids = {
        message: _id(3),
        f'"{project}:1"': f"""printf('"{project}:%d"', n)""",
        '"sequence":1,': """printf('"sequence":%d,', n)""",
    }
    _copy(db, rows.Message, count, ids, sequence="n")
    _copy(db, rows.MessageId, count, ids, sequence="n", first="n")
    _copy(db, rows.Delivery, count, ids, first="n")
    db.execute("UPDATE project SET sequence = ? WHERE name = ?", [count, project])


def _id(kind: int) -> str:
    """Rising, and below any that the hub will make."""
    return f"printf('0000000{kind}-0000-7000-8000-%012x', n)"


def _copy(db: sqlite3.Connection, kind: type[Row], count: int, ids: dict[str, str], **given: str) -> None:
    """`ids` are replaced wherever they appear, and `given` replaces whole columns. Both map to SQL."""
    name = TABLES[kind].name
    found = db.execute(f'SELECT * FROM "{name}"')
    columns = [column[0] for column in found.description]
    originals = found.fetchall()
    values = []
    for column, *held in zip(columns, *originals, strict=True):
        value = f'"{column}"'
        for old, new in ids.items():
            if any(old in str(one) for one in held):
                value = f"replace({value}, '{old}', {new})"
        if column in _TIMES:
            value = f"{value} - ({count} + 1 - n) * {_STEP_US}"
        values.append(given.get(column, f"CAST({value} AS BLOB)" if isinstance(held[0], bytes) else value))
    db.execute(f'CREATE TEMP TABLE original AS SELECT * FROM "{name}"')
    db.execute(f'INSERT INTO "{name}" SELECT {", ".join(values)} FROM copies CROSS JOIN original')
    db.execute("DROP TABLE original")


def task_id(number: int) -> str:
    """Of a copy; they are numbered from 2."""
    return f"00000001-0000-7000-8000-{number:012x}"
