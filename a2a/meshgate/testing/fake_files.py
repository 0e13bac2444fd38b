"""Stands in for the hub's store of large files."""

import os
import shutil
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from meshgate.agents.runtime.run import Run
from meshgate.agents.runtime.sessions import Session
from meshgate.client.files import File
from meshgate.errors import TooLarge
from meshgate.settings import Settings
from meshgate.wire.a2a import Part
from meshgate.wire.files import FILES_PATH, file_id


class FakeFiles:
    """The `Transfers` of a test. The files last as long as it does."""

    def __init__(self) -> None:
        self._place = Session()
        self._paths: dict[str, Path] = {}
        weakref.finalize(self, self._place.close)

    def upload(self, run: Run, file: File) -> str:
        if (file.size or 0) > (limit := Settings().max_file_bytes):
            raise TooLarge(f"The file is over the limit of {limit:,} bytes (max_file_bytes).")
        stored = os.urandom(20).hex()
        self._paths[stored] = self._place.folder / stored
        file.save(self._paths[stored])
        return f"http://hub.invalid{FILES_PATH}/{stored}"

    def size(self, run: Run, stored: str) -> int | None:
        return self._paths[stored].stat().st_size if stored in self._paths else None

    def download(self, run: Run, stored: str, path: Path) -> None:
        shutil.copyfile(self._paths[stored], path)

    def file_of(self, part: Part) -> File:
        """As `RemoteAgent` gives it."""
        file = File.from_part(part)
        if (stored := file_id(part.url)) in self._paths:
            file.download = partial(self._pieces, stored)
        return file

    def _pieces(self, stored: str) -> Iterator[bytes]:
        with self._paths[stored].open("rb") as opened:
            yield from iter(partial(opened.read, 1 << 20), b"")
