"""Notices when source files change."""

import os
import time
from collections.abc import Iterable

Stamp = tuple[int, int, int] | None


class Watch:
    """A set of files, each as it was when last looked at."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}

    def add(self, files: Iterable[str], read_after_ns: int) -> None:
        """A file that was written since `read_after_ns` counts as changed: it may have been read before."""
        for file in set(files) - self._stamps.keys():
            stamp = _stamp(file)
            self._stamps[file] = None if stamp and read_after_ns < stamp[0] <= time.time_ns() else stamp

    def changed(self) -> list[str]:
        """Since the last call."""
        before, self._stamps = self._stamps, {file: _stamp(file) for file in self._stamps}
        return [file for file, stamp in self._stamps.items() if stamp != before[file]]


def _stamp(file: str) -> Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
