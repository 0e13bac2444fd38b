"""The runs that a worker holds, and their output until the hub has stored it."""

import threading
from collections import deque
from collections.abc import Iterator

from meshgate.agents.results import too_large
from meshgate.agents.runtime.run import FRAME_MARGIN_BYTES, Run
from meshgate.wire import states
from meshgate.wire.a2a import Part
from meshgate.wire.json import encode
from meshgate.wire.worker import End, Health, Output, Suspend
from meshgate.ws.link import Link
from meshgate.ws.waiting import Waiters


class Outbox:
    """A worker's runs and their unstored output. It outlasts each socket."""

    def __init__(self) -> None:
        self.runs: dict[tuple[str, int], Run] = {}
        self.abandoned: set[Run] = set()  # stopped or suspended, though the function has not returned
        self.link: Link | None = None
        self._lock = threading.Lock()
        self.changed = threading.Condition(self._lock)
        self._receipts = Waiters(self._lock)  # turns that wait for their own output to be stored
        self._unstored: deque[tuple[Run, int, bytes]] = deque()  # each with its number

    def put(self, run: Run, output: Output, *, final: bool) -> None:
        with self._lock:
            if run.stopped or run.ended:
                return
            output.number = run.number + 1
            frame = encode(output)
            run.number += 1
            run.unstored += len(frame)
            run.ended = type(output) in (End, Suspend)
            self._unstored.append((run, run.number, frame))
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
            self._receipts.wait_for(lambda: run.unstored <= unstored or run.stopped)

    def await_receipt(self, run: Run, number: int) -> None:
        """Returns once that output is stored, or never will be."""
        with self._lock:
            self._receipts.wait_for(lambda: run.stored >= number or not run.unstored or run.stopped)

    def stored(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                run, number, frame = self._unstored.popleft()
                run.stored = number
                run.unstored -= len(frame)
                if run.ended and not run.unstored:
                    self.runs.pop(run.ids, None)
                    if run.suspended:
                        self._abandon(run)
            self._notify()

    def stop(self, ids: tuple[str, int]) -> None:
        if run := self.runs.get(ids):
            run.stop()
            with self._lock:
                self.runs.pop(ids, None)
                self._notify()
                self._abandon(run)

    def returned(self, run: Run) -> None:
        """Notes that the run has given its thread back."""
        run.returned = True
        if run.stopped or run.suspended:
            with self._lock:
                if run in self.abandoned:
                    self.abandoned.remove(run)
                    self._report_health()

    def attach(self, link: Link, max_output_bytes: int) -> None:
        """Sends again, in order, all that is not stored."""
        with self._lock:
            self._unstored = deque(self._sendable(max_output_bytes))
            for _, _, frame in self._unstored:
                link.queue(frame)
            self.link = link
            if self.abandoned:
                self._report_health()
            self._notify()
        link.flush()

    def detach(self) -> None:
        with self._lock:
            self.link = None
            self.changed.notify_all()

    def _sendable(self, max_output_bytes: int) -> Iterator[tuple[Run, int, bytes]]:
        """A hub may come back with a lower limit. A run with a frame beyond it fails there."""
        failed = set()
        for run, number, frame in self._unstored:
            if run in failed:
                run.unstored -= len(frame)
            elif len(frame) > max_output_bytes + FRAME_MARGIN_BYTES and not run.stopped:
                end = encode(End(*run.ids, number, states.FAILED, [Part(str(too_large(max_output_bytes)))]))
                run.unstored += len(end) - len(frame)
                run.ended = True
                failed.add(run)
                yield run, number, end
            elif not run.stopped:
                yield run, number, frame

    def _notify(self) -> None:
        self._receipts.notify()
        self.changed.notify_all()

    def _abandon(self, run: Run) -> None:
        if not run.returned:
            self.abandoned.add(run)
            self._report_health()

    def _report_health(self) -> None:
        if self.link:
            self.link.post(encode(Health(len(self.abandoned))))
