"""What the messages that a turn is given have in common."""

from collections.abc import Generator
from typing import Any, Self

from msgspec import UNSET

from meshgate.wire.a2a import Part


class Ready:
    """A value that a plain function is given, and a coroutine awaits. Awaiting it gives the value itself.

    That lets one signature describe both.
    """

    __slots__ = ()

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self


def data_of(parts: list[Part]) -> list[Any]:
    return [part.data for part in parts if part.data is not UNSET]


def file_parts(parts: list[Part]) -> list[Part]:
    return [part for part in parts if part.raw is not None or part.url is not None]
