"""The table `feed` of a PostgreSQL store: a numbered row for each recent commit.

A row's body starts with its author, which names the process that wrote it. When old rows are deleted, the
table `feed_author` keeps each author's last number, so the database can always tell whether it has a commit.
"""

from typing import NamedTuple

from meshgate.storage.backends.connection import Connection
from meshgate.wire.json import encode

AUTHOR_BYTES = 24
RESTORER = "meshgate-restore"  # as long as a hub's name
_AUTHOR = f"substring(body FOR {AUTHOR_BYTES})"


class FeedPosition(NamedTuple):
    """One commit. The number alone is not enough, since a database that was rolled back uses it again."""

    number: int = 0
    author: bytes = b""


def create(db: Connection) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS feed (number bigint PRIMARY KEY, body bytea NOT NULL)")
    db.execute("CREATE TABLE IF NOT EXISTS feed_author (author bytea PRIMARY KEY, number bigint NOT NULL)")


def last(db: Connection) -> FeedPosition:
    row = db.execute(f"SELECT number, {_AUTHOR} FROM feed ORDER BY 1 DESC LIMIT 1").fetchone()
    return FeedPosition(*row or ())


def query_from(number: int) -> str:
    """The rows from `number` on. The reader has that one already, so only its author is fetched."""
    body = f"CASE number WHEN {number} THEN {_AUTHOR} ELSE body END"
    return f"SELECT number, {body} FROM feed WHERE number >= {number} ORDER BY number"


def trim(db: Connection, before: int) -> None:
    db.execute(
        f"WITH old AS (DELETE FROM feed WHERE number < $1 RETURNING {_AUTHOR} AS author, number) "
        "INSERT INTO feed_author SELECT author, max(number) FROM old GROUP BY author "
        "ON CONFLICT (author) DO UPDATE SET number = excluded.number",
        (before,),
    )


def has(db: Connection, commit: FeedPosition) -> bool:
    """Whether the database has that commit, or a backup has been restored into it since."""
    if not db.execute("SELECT to_regclass('feed_author')").fetchone()[0]:
        return False
    commits = f"SELECT {_AUTHOR} AS author, number FROM feed UNION ALL SELECT * FROM feed_author"
    query = f"SELECT 1 FROM ({commits}) AS commits WHERE number >= $1 AND author IN ($2, $3) LIMIT 1"
    return bool(db.execute(query, (*commit, encode({"by": RESTORER})[:AUTHOR_BYTES])).fetchone())
