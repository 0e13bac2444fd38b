"""The control API's rows as text. Other people's text stays within its cell."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from json import dumps
from typing import Any

from meshgate.wire.text import printable

Columns = Mapping[str, Callable[[Any], object]]


def table(columns: Columns, empty: str) -> Callable[[Sequence[Any]], list[str]]:
    def lines(rows: Sequence[Any]) -> list[str]:
        cells = [list(columns), *([cell(get(row)) for get in columns.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells] if rows else [empty]

    return lines


def cell(value: object) -> str:
    return " ".join(printable("" if value is None else str(value)).split()) or "-"


def short(text: str | None, limit: int = 60) -> str:
    return text if text and len(text) <= limit else f"{text[: limit - 1]}…" if text else ""


def fields(values: Mapping[str, object]) -> list[str]:
    """Names and values, without the empty ones. Only names start at the margin."""
    width = max(map(len, values)) + 2
    return [
        name.ljust(width) + f"\n{' ' * width}".join(printable(str(value)).splitlines())
        for name, value in values.items()
        if value
    ]


def when(moment: str) -> str:
    """In local time."""
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def span(milliseconds: int) -> str:
    return str(timedelta(seconds=milliseconds // 1000))


def content(parts: Iterable[Mapping[str, Any]]) -> str:
    """A2A parts, or the items of a conversation."""
    return "\n".join(map(_part, parts))


def _part(part: Mapping[str, Any]) -> str:
    if "text" in part:
        return str(part["text"])
    if "data" in part:
        return dumps(part["data"], ensure_ascii=False)
    return f"[file {part.get('filename') or part.get('name') or part.get('url') or 'without a name'}]"
