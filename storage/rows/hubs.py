"""The store itself, and the hubs that run on it."""

from typing import Any

from meshgate.storage.tables import Row, table

SIGN_IN_PREFIX = "panel_"  # begins the name of a Setting that is a sign-in
POSITION = "position"  # the Setting that an SQLite store's watermark is compared with


@table("setting", "name", resident=True)
class Setting(Row, frozen=True):
    name: str
    value: str


@table("hub", "id", resident=True)
class HubRow(Row, frozen=True):
    """A running hub process. Where there are several, each raises its `beat` to show that it lives."""

    id: str
    label: str
    beat: int = 0
    report: dict[str, Any] = {}  # its counters and callers, for the others to show
