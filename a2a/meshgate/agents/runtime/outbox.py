"""The runs that a worker holds, and their output until the hub has stored it."""

import threading
from collections import deque

from meshgate.agents.runtime.run import Run
from meshgate.wire.json import encode
from meshgate.wire.worker import End, Health, Output
from meshgate.ws.link import Link


class Outbox:
    def __init__(self) -> None:
        self.runs: dict[tuple[str, int], Run] = {}
        self.abandoned: set[Run] = set()  # stopped, though the function has not returned
        self.link: Link | None = None
        self._lock = threading.Lock()
        self.changed = threading.Condition(self._lock)
        self._unstored: deque[tuple[Run, bytes]] = deque()

    def put(self, run: Run, output: Output, *, final: bool) -> None:
        with self._lock:
            if run.stopped or run.ended:
                return
            output.number = run.number = run.number + 1
            frame = encode(output)
            run.unstored += len(frame)
            run.ended = type(output) is End
            self._unstored.append((run, frame))
            if not self.link:
                return
            if final:
                self.link.queue(frame)
            else:
                self.link.post(frame)

    def flush(self) -> None:
        if (link := self.link) and link.backlog:
            link.flush()

    def wait(self, run: Run, unstored: int) -> None:
        with self._lock:
            self.changed.wait_for(lambda: run.unstored <= unstored or run.stopped)

    def stored(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                run, frame = self._unstored.popleft()
                run.unstored -= len(frame)
                if run.ended and not run.unstored:
                    self.runs.pop(run.ids, None)
            self.changed.notify_all()

    def stop(self, ids: tuple[str, int]) -> None:
        if run := self.runs.get(ids):
            run.stop()
            with self._lock:
                self.runs.pop(ids, None)
                self.changed.notify_all()
                if not run.returned:
                    self.abandoned.add(run)
                    self._report_health()

    def returned(self, run: Run) -> None:
        """Notes that the run has given its thread back."""
        run.returned = True
        if run.stopped:
            with self._lock:
                if run in self.abandoned:
                    self.abandoned.remove(run)
                    self._report_health()

    def attach(self, link: Link) -> None:
        """Sends again, in order, all that is not stored."""
        with self._lock:
            self._unstored = deque(entry for entry in self._unstored if not entry[0].stopped)
            for _, frame in self._unstored:
                link.queue(frame)
            self.link = link
            if self.abandoned:
                self._report_health()
            self.changed.notify_all()
        link.flush()

    def detach(self) -> None:
        with self._lock:
            self.link = None
            self.changed.notify_all()

    def _report_health(self) -> None:
        if self.link:
            self.link.post(encode(Health(len(self.abandoned))))
