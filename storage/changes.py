"""A commit as data. The JSON journal, backups and the feed between hubs all carry this."""

from typing import Any

import msgspec

from meshgate.storage.migrations.steps import rows_in
from meshgate.storage.notices import AnyNotice
from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import BY_NAME, Key


class Change(msgspec.Struct, omit_defaults=True):
    table: str
    put: list[Any] = []
    delete: list[Key] = []
    purge: dict[str, Any] | None = None  # deletes every row that matches, as `Connection.find` reads it


class Commit(msgspec.Struct, omit_defaults=True):
    changes: list[Change]
    notices: list[AnyNotice] = []


class _EncodedChange(msgspec.Struct, forbid_unknown_fields=True):
    table: str
    put: msgspec.Raw = msgspec.Raw(b"[]")
    delete: list[str | tuple[str | int, ...]] = []
    purge: dict[str, Any] | None = None


class _EncodedCommit(msgspec.Struct):
    changes: list[_EncodedChange]
    notices: list[AnyNotice] = []


_COMMIT = msgspec.json.Decoder(_EncodedCommit)


def decode_commit(data: bytes, found: int = FORMAT) -> Commit:
    """`found` is the format that it was written in. Raises `ValueError` if it is not a commit."""
    commit = _COMMIT.decode(data)
    changes = [Change(c.table, rows_in(c.table, c.put, found), [*c.delete], c.purge) for c in commit.changes]
    return Commit([change for change in changes if change.table in BY_NAME], commit.notices)
