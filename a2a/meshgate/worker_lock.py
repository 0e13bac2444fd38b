"""The file that a worker holds in the home of a hub on its own machine.

From its lock the hub knows at once that the process has died. Its content is the latest `Start.started`
that the worker has read, so a dead worker never began a run that was started later.
"""

import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path

from meshgate import locks

_SIZE = 8


class WorkerLock:
    """The worker's side of the file. It does nothing until it is acquired."""

    def __init__(self, path: Path) -> None:
        self.descriptor: int | None = None
        self._path = path
        self._latest = memoryview(bytearray(_SIZE)).cast("q")

    def acquire(self) -> None:
        """A worker may be unable to write in the home. The hub then knows only its socket."""
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self.descriptor = locks.acquire(self._path, wait=1)
            # Mapped, so that a note costs no system call. It is opened again for that,
            # or a fork of the worker would keep the lock through the mapping.
            with self._path.open("r+b", 0) as file:
                file.write(bytes(_SIZE))
                shared = memoryview(mmap.mmap(file.fileno(), _SIZE)).cast("q")
            shared[0], self._latest = self._latest[0], shared

    def note_start(self, started: int) -> None:
        if started > self._latest[0]:
            self._latest[0] = started

    def release(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)


def latest_start(path: Path) -> int:
    """What a dead worker noted last, or 0. It is not synced, so it may be stale after a reboot."""
    try:
        return int.from_bytes(path.read_bytes(), sys.byteorder)
    except FileNotFoundError:
        return 0
