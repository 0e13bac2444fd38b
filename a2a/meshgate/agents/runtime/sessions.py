"""The live state of conversations: a dict and a folder each, made on first use."""

import shutil
import tempfile
import threading
import time
from collections.abc import Container
from pathlib import Path
from typing import Any

from meshgate import janitor

IDLE_SECONDS = 30 * 60.0


class Session:
    """The dict and the folder behind `turn.session` and `turn.workdir`."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.used = time.monotonic()
        self._lock = threading.Lock()
        self._folder: Path | None = None

    @property
    def folder(self) -> Path:
        with self._lock:
            if not self._folder:
                self._folder = Path(tempfile.mkdtemp(prefix="meshgate-")).resolve()
                janitor.watch(str(self._folder))
            return self._folder

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            janitor.forget(str(self._folder))


class Sessions:
    """What is taken out is for the caller to close."""

    def __init__(self) -> None:
        self._open: dict[str, Session] = {}

    def open(self, key: str) -> Session:
        return self._open.setdefault(key, Session())

    def touch(self, key: str) -> None:
        if session := self._open.get(key):
            session.used = time.monotonic()

    def take(self, *keys: str) -> list[Session]:
        return [session for key in keys if (session := self._open.pop(key, None))]

    def take_idle(self, busy: Container[str]) -> list[Session]:
        oldest = time.monotonic() - IDLE_SECONDS
        return self.take(
            *[key for key, one in self._open.copy().items() if one.used < oldest and key not in busy]
        )

    def close(self) -> None:
        for session in self.take(*self._open.copy()):
            session.close()
