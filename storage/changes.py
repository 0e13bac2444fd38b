"""A commit as data. The JSON journal, backups and the feed between hubs all carry this."""

from typing import Any

import msgspec

from meshgate.storage.migrations import steps
from meshgate.storage.notices import AnyNotice
from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import BY_NAME, Key, Row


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
    changes = [Change(one.table, _rows(one, found), list(one.delete), one.purge) for one in commit.changes]
    return Commit([change for change in changes if change.table in BY_NAME], commit.notices)


def _rows(change: _EncodedChange, found: int) -> list[Row]:
    if found < FORMAT and steps.converts(change.table, found):
        return steps.upgrade(change.table, steps.columns_in(change.put), found)
    if change.table not in BY_NAME:
        raise ValueError(f"there is no table {change.table!r}")
    kind: Any = list[BY_NAME[change.table].kind]  # type: ignore[misc]
    rows: list[Row] = msgspec.json.decode(change.put, type=kind)
    return rows
