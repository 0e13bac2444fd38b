"""A2A parts as a turn sees them: data, and files on the worker's disk."""

from collections.abc import Generator
from typing import Any, Self

from msgspec import UNSET

from meshgate.agents.runtime.run import Run
from meshgate.client.files import File
from meshgate.wire.a2a import Part
from meshgate.wire.content import distinct_names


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


def local_files(parts: list[Part], run: Run) -> list[File]:
    """Each has a path until the run ends, or else a URL. Names are made safe to join to a folder."""
    parts = file_parts(parts)
    names = distinct_names([part.filename for part in parts])
    place, files = run.temporary() if parts else None, []
    for part, name in zip(parts, names, strict=True):
        if part.raw is None or place is None:
            files.append(File(name, url=part.url, media_type=part.media_type))
        else:
            (place.folder / name).write_bytes(part.raw)
            files.append(File(name, path=place.folder / name, media_type=part.media_type))
    return files
