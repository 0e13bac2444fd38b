"""The ordered steps between formats, and what they make of one stored row.

A step has a function for each table whose rows need more than defaults for their new columns. It gets
a row as a dict by column name, in which lists and objects are still `msgspec.Raw`. It returns the row
in the next format, or None to drop it. It must not change the row's key, by which journals delete it.
New tables, columns and indexes need no function: they come from the definitions in `rows/`.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from meshgate.errors import SetupError
from meshgate.storage.migrations import to_2
from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import BY_NAME, Row

STEPS = {2: to_2.CONVERSIONS}  # by the format that each leads to


def check_format(found: int, store: str) -> None:
    """Refuses a format that no steps lead from."""
    if found > FORMAT:
        raise SetupError(
            f"{store} has storage format {found}, and this meshgate reads formats up to {FORMAT}. "
            "Upgrade meshgate. Nothing was changed."
        )
    if found < 1:
        raise SetupError(f"{store} is damaged: it names no format. Nothing was changed. Restore a backup.")


def converts(table: str, found: int) -> bool:
    """Whether the steps from the format `found` have a function for this table."""
    return any(table in step for target, step in STEPS.items() if target > found)


def upgrade(table: str, stored: Iterable[dict[str, Any]], found: int) -> list[Row]:
    """Today's rows for those of the format `found`. Raises `ValueError` if one is not a row of `table`."""
    rows = list(stored)
    for target, step in STEPS.items():
        if target > found and table in step:
            try:
                rows = list(filter(None, map(step[table], rows)))
            except (KeyError, TypeError, AttributeError) as error:
                raise ValueError(f"a row of {table!r} has a missing or wrong value ({error})") from None
    return decode_rows(table, msgspec.json.encode(rows)) if rows else []


def decode_rows(table: str, array: bytes | msgspec.Raw) -> list[Row]:
    """Rows from a JSON array of objects. A column that is missing takes its default."""
    if table not in BY_NAME:
        raise ValueError(f"there is no table {table!r}")
    kind: Any = list[BY_NAME[table].kind]  # type: ignore[misc]
    rows: list[Row] = msgspec.json.decode(array, type=kind, strict=False)  # SQLite has 1 for true
    return rows


def rows_in(table: str, array: msgspec.Raw, found: int) -> list[Row]:
    """Today's rows for a JSON array that was written in the format `found`."""
    if found == FORMAT or not converts(table, found):
        return decode_rows(table, array)
    stored = (
        {name: raw if memoryview(raw)[0] in b"[{" else msgspec.json.decode(raw) for name, raw in row.items()}
        for row in msgspec.json.decode(array, type=list[dict[str, msgspec.Raw]])
    )
    return upgrade(table, stored, found)
