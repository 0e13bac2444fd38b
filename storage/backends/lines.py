"""JSON Lines that can tell when they were damaged. The JSON store and backups are made of them.

Each line ends with the CRC-32 of what comes before. A dump is a header, a line per row, and an end.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from meshgate.errors import SetupError
from meshgate.storage.changes import Change, decode_commit
from meshgate.storage.migrations.steps import check_format
from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import TABLES, Row
from meshgate.wire.json import encode

_SEAL = b',"crc":"%08x"}'
_SEAL_BYTES = len(_SEAL % 0)
_LOAD_BYTES = 1 << 20


class Marks(msgspec.Struct):
    """What a line says beside its changes."""

    format: int | None = None
    commit: int = 0
    end: int | None = None


def seal(record: dict[str, Any]) -> bytes:
    body = encode(record)[:-1]
    return body + _SEAL % zlib.crc32(body) + b"\n"


def stripped(line: bytes) -> bytes:
    """Without what an editor may have added."""
    return line.removeprefix(b"\xef\xbb\xbf").strip()


def is_whole(line: bytes) -> bool:
    line = line.strip()
    return line[-_SEAL_BYTES:] == _SEAL % zlib.crc32(line[:-_SEAL_BYTES])


def damaged(source: str, number: int, why: str) -> SetupError:
    return SetupError(f"{source}, line {number}, is damaged: {why}. Nothing was changed. Restore a backup.")


def read(lines: Iterable[bytes], source: str) -> Iterator[tuple[int, bytes, Marks]]:
    """Each line that is not blank, with its number."""
    for number, raw in enumerate(lines, 1):
        if line := stripped(raw):
            try:
                marks = msgspec.json.decode(line, type=Marks)
            except ValueError as error:
                raise damaged(source, number, str(error)) from None
            if marks.format is not None:
                check_format(marks.format, source)
            if not is_whole(line):
                raise damaged(source, number, "it does not match its checksum")
            yield number, line, marks


def changes_in(line: bytes, source: str, number: int, found: int) -> list[Change]:
    try:
        return decode_commit(line, found).changes
    except ValueError as error:
        raise damaged(source, number, str(error)) from None


def dump(rows: Iterable[Row], commit: int = 0) -> Iterator[bytes]:
    yield seal({"format": FORMAT, "commit": commit})
    count = 0
    for row in rows:
        count += 1
        yield seal({"changes": [Change(TABLES[type(row)].name, [row])]})
    yield seal({"end": count})


class Dump:
    """Reads a dump. Iterate for its rows, some at a time; only the end shows that it was whole."""

    def __init__(self, lines: Iterable[bytes], source: str) -> None:
        self._lines, self._source = read(lines, source), source
        _, _, header = next(self._lines, (1, b"", Marks()))
        if header.format is None:
            raise damaged(source, 1, "it has no header")
        self.format, self.commit = header.format, header.commit

    def __iter__(self) -> Iterator[Change]:
        batch = Change("", [])
        number = count = size = 0
        for number, line, marks in self._lines:
            if marks.end is not None:
                if marks.end != count:
                    raise damaged(self._source, number, f"it counts {marks.end} rows, and {count} came")
                yield from [batch] if batch.put else []
                return
            for change in changes_in(line, self._source, number, self.format):
                if change.table != batch.table or size > _LOAD_BYTES:
                    yield from [batch] if batch.put else []
                    batch, size = Change(change.table, []), 0
                batch.put += change.put
            count, size = count + 1, size + len(line)
        raise damaged(self._source, number + 1, "the file ends too soon")
