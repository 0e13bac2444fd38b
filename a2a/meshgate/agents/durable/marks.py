"""Keeps a replay from sending again the output that the hub has stored.

Each chunk and each progress report carries a mark: how many chunks the turn has given, their digest, and how
many reports. A replay holds its chunks back until it has as many as the last stored mark says. If the digest
is the same they are dropped. If not they are sent, and the first of each artifact replaces the stored one.
"""

import hashlib
import threading
from typing import Any, cast

from meshgate.agents.runtime.run import Run
from meshgate.wire.json import encode
from meshgate.wire.worker import Chunk, Progress

Place = tuple[int, str]  # a number of chunks, and their digest


class Marks:
    """The way out for a durable run's chunks and progress reports."""

    def __init__(self, run: Run) -> None:
        self._run = run
        chunks, digest, reports = (run.start.mark or "0::0").split(":")
        self._sent: Place = (int(chunks), digest)
        self._reports_sent = int(reports)
        self._chunks = self._reports = 0
        self._hash = hashlib.blake2b(digest_size=8)
        self._held: list[tuple[Chunk, Place]] = []
        self._lock = threading.Lock()

    def chunk(self, chunk: Chunk, *, final: bool) -> None:
        with self._lock:
            self._chunks += 1
            self._hash.update(encode((chunk.artifact, chunk.append, chunk.last, cast(Any, chunk.parts))))
            place = (self._chunks, self._hash.hexdigest())
            self._held.append((chunk, place))
            if place == self._sent:
                self._held.clear()
            elif self._chunks >= self._sent[0]:
                self._release(final)

    def progress(self, report: Progress) -> None:
        with self._lock:
            self._reports += 1
            if self._reports > self._reports_sent:
                self._reports_sent = self._reports
                report.mark = self._mark()
                self._run.host.put(self._run, report, final=False)

    def finish(self) -> None:
        """The function has given all. Chunks that are still held are too few, so they differ."""
        with self._lock:
            self._release(True)

    def _release(self, final: bool) -> None:
        for chunk, place in self._held:
            self._sent = place
            chunk.mark = self._mark()
            self._run.host.put(self._run, chunk, final=final)
        self._held.clear()

    def _mark(self) -> str:
        return f"{self._sent[0]}:{self._sent[1]}:{self._reports_sent}"
