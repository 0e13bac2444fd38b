"""One worker process, as its supervisor sees it."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import msgspec

from meshgate import janitor
from meshgate.agents.supervision import messages
from meshgate.agents.supervision.messages import Orders
from meshgate.agents.supervision.watch import Watch

# So many abandoned turns, for so many seconds on end, are too many. Most end soon after they were stopped.
TOO_MANY_ABANDONED = {32: 3.0, 8: 45.0}
_LEFTOVER_SECONDS = 1.0  # for the processes that it leaves, between SIGTERM and SIGKILL


class Crowding:
    """Tells from a worker's heartbeats whether it has too many abandoned turns.

    Those are turns that were stopped, and whose function has not returned.
    """

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(TOO_MANY_ABANDONED, 0.0)

    def beat(self, abandoned: int) -> bool:
        self._seconds = {
            count: seconds + messages.BEAT_SECONDS if abandoned >= count else 0.0
            for count, seconds in self._seconds.items()
        }
        return any(self._seconds[count] > limit for count, limit in TOO_MANY_ABANDONED.items())


class WorkerProcess:
    """It leads a session of its own, so that whatever its agents start can be ended with it."""

    def __init__(self, orders: Orders) -> None:
        self.apart = orders.apart
        self.began_ns = time.time_ns()
        self.line, theirs = socket.socketpair()
        with theirs:
            module, argument = "meshgate.agents.supervision.supervised", msgspec.json.encode(orders).decode()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, argument, str(theirs.fileno())],
                stdin=subprocess.DEVNULL if orders.beside_hub else None,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.pid = self._process.pid
        janitor.watch(self.pid)
        self.line.setblocking(False)
        self.status: int | None = None
        self.names: list[str] = []
        self.ready = self.draining = self.crowded = False
        self.retired = False  # the supervisor has told it to end
        self.abandoned = 0
        self.isolate = 0  # how many apart workers the hub has just asked it for
        self.silent_seconds = self.idle_seconds = 0.0
        self._crowding = Crowding()
        self._kill_at = float("inf")
        self._unread = b""

    def look(self, watch: Watch, elapsed: float) -> None:
        """Takes in what it has reported, and whether it has exited."""
        status = self._process.poll()
        self.isolate = 0
        if self.names:  # loading may take any time
            self.silent_seconds += elapsed
        with suppress(BlockingIOError):
            while data := self.line.recv(1 << 16):
                self._unread += data
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._hear(messages.decode_report(line), watch)
        if status is not None:
            self.status = status
            self.line.close()
            self._kill_at = time.monotonic() + _LEFTOVER_SECONDS
            self._signal_group(signal.SIGTERM)  # multiprocessing's tracker then frees their shared memory
        elif time.monotonic() > self._kill_at:
            self._process.kill()

    def end(self, how: int, seconds: float) -> None:
        """Sends a signal, and SIGKILL after so long."""
        self.retired = True
        self._process.send_signal(how)
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def clear_away(self) -> bool:
        """After its exit: says whether the processes that it left are gone, and kills them in time."""
        late = time.monotonic() > self._kill_at
        if self._signal_group(signal.SIGKILL if late else 0) and not late:
            return False
        janitor.forget(self.pid)
        return True

    def _hear(self, report: messages.Report, watch: Watch) -> None:
        self.silent_seconds = 0.0
        match report:
            case messages.Imported():
                watch.add(report.files, self.began_ns)
            case messages.Loaded():
                self.names = report.names
            case messages.Ready():
                self.ready = True
            case messages.Draining():
                self.draining = True
            case messages.Isolate():
                self.isolate = report.count
            case messages.Beat():
                self.abandoned = report.abandoned
                self.idle_seconds = 0.0 if report.turns else self.idle_seconds + messages.BEAT_SECONDS
                self.crowded = self._crowding.beat(report.abandoned)

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True
