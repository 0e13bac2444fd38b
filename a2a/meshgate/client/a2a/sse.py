"""Reads Server-Sent Events (HTML §9.2.6), in time linear in their size."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class ServerEvent(NamedTuple):
    """One event of a stream."""

    data: bytes
    id: bytes  # the last one given in this stream, by this event or an earlier one


def read_events(chunks: Iterable[bytes]) -> Iterator[ServerEvent]:
    """An event that the stream's end cuts short is dropped."""
    data: list[bytes] = []
    last_id = b""
    for number, line in enumerate(_lines(chunks)):
        if number == 0:
            line = line.removeprefix(b"\xef\xbb\xbf")
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"id" and b"\0" not in value:
            last_id = value.removeprefix(b" ")
        elif data and not line:
            yield ServerEvent(b"\n".join(data), last_id)
            data = []


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A line ends at CR, LF or CRLF, and a CRLF may be split between two chunks."""
    unfinished: list[bytes] = []
    after_cr = False
    for chunk in filter(None, chunks):
        lines = (chunk.removeprefix(b"\n") if after_cr else chunk).splitlines(keepends=True)
        after_cr = chunk.endswith(b"\r")
        for line in lines:
            unfinished.append(line)
            if line.endswith((b"\n", b"\r")):
                yield b"".join(unfinished).rstrip(b"\r\n")
                unfinished = []
