"""Keeps a worker running beside a hub: `python -m meshgate.agents.supervision.supervisor MASTER_PID LOCK_FD`.

It lives as long as gunicorn's master, so a turn outlives a hub process that dies. Whenever the agents have
loaded, it adds their names to LOCK_FD as a line of JSON. If they do not load at first, it exits with 1.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from meshgate import settings
from meshgate.agents.supervision.signals import Signals
from meshgate.agents.supervision.watch import Watch
from meshgate.errors import MeshgateError
from meshgate.home import Home

_TICK_SECONDS = 0.1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_STEADY_SECONDS = 5.0  # a worker that lived so long is replaced at once
_QUIT_SECONDS = 0.7
_EXIT_SECONDS = 5.0  # beyond its time to drain


class Child:
    """A worker, and what it has reported."""

    def __init__(self) -> None:
        self.began_ns = time.time_ns()
        self.line, theirs = socket.socketpair()
        with theirs:
            command = [
                sys.executable,
                "-P",
                "-m",
                "meshgate.agents.supervision.supervised",
                str(theirs.fileno()),
            ]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self.line.setblocking(False)
        self.names: list[str] = []
        self.ready = False
        self.kill_at = float("inf")
        self._unread = b""

    def listen(self, watch: Watch) -> None:
        with suppress(BlockingIOError):
            while data := self.line.recv(1 << 16):
                self._unread += data
        *lines, self._unread = self._unread.split(b"\n")
        for news in map(json.loads, lines):
            self.names = news.get("names", self.names)
            self.ready = news.get("ready", self.ready)
            watch.add(news.get("files", ()), self.began_ns)

    def end(self, how: int, seconds: float) -> None:
        self.process.send_signal(how)
        self.kill_at = min(self.kill_at, time.monotonic() + seconds)


class Supervisor:
    def __init__(self, master: int, lock: int, chosen: settings.Settings) -> None:
        self._master = master
        self._lock = lock
        self._names: list[str] = []
        self._reload = chosen.reload
        self._drain_seconds = chosen.drain_ms / 1000 + _EXIT_SECONDS
        self._watch = Watch()
        self._children: list[Child] = []
        self._current: Child | None = None
        self._next: Child | None = None  # takes over once the hub has taken its agents
        self._start_at = self._pause = 0.0
        self._stopping = self._quitting = self._failed = False
        self._signals = Signals()
        signal.signal(signal.SIGCHLD, lambda *_: None)  # so that it ends a wait

    def run(self) -> int:
        while True:
            self._obey()
            self._tend()
            if self._stopping and not self._children:
                return int(self._failed)
            if not self._stopping:
                self._renew()
            self._sleep()

    def _sleep(self) -> None:
        loading = [child.line.fileno() for child in self._children if not child.names and not self._stopping]
        self._signals.wait(_TICK_SECONDS, loading)

    def _obey(self) -> None:
        if not self._stopping and (self._signals.stop or _gone(self._master)):
            self._stopping = True
            for child in self._children:
                child.end(signal.SIGTERM, self._drain_seconds)
        if not self._quitting and self._signals.at_once:
            self._quitting = True
            for child in self._children:
                child.end(signal.SIGQUIT, _QUIT_SECONDS)

    def _tend(self) -> None:
        for child in list(self._children):
            status = child.process.poll()
            child.listen(self._watch)
            if child is self._current and child.names and child.names != self._names:
                self._names = child.names
                with suppress(OSError):  # a full disk must not stop the worker
                    os.write(self._lock, json.dumps(child.names).encode() + b"\n")
            if status is not None:
                self._bury(child, status)
            elif time.monotonic() > child.kill_at:
                child.process.kill()

    def _bury(self, child: Child, status: int) -> None:
        self._children.remove(child)
        child.line.close()
        if self._stopping:
            return
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if not self._names:
            self._stopping = self._failed = True
            if status != 1:
                _say(f"The worker {how} while it loaded the agents.")
        elif child is self._next:
            self._next = None
            _say("The change did not load, so the agents stay as they were.")
        elif child is self._current:
            steady = child.ready and time.time_ns() - child.began_ns > _STEADY_SECONDS * 1e9
            self._pause = 0 if steady else min(max(self._pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._current, self._start_at = None, time.monotonic() + self._pause
            _say(f"The worker {how}. Another starts in {self._pause:g} s.")

    def _renew(self) -> None:
        if self._reload and self._names and (changed := self._watch.changed()):
            _say(f"{changed[0]} changed. Loading the agents again.")
            self._retire(self._next)
            self._next = self._start()
        if self._next and self._next.ready:
            self._retire(self._current)
            self._current, self._next = self._next, None
            _say(f"Reloaded: {', '.join(self._current.names)}.")
        if not (self._current or self._next) and time.monotonic() >= self._start_at:
            self._current = self._start()

    def _start(self) -> Child:
        self._children.append(Child())
        return self._children[-1]

    def _retire(self, child: Child | None) -> None:
        if child:
            child.end(signal.SIGTERM, self._drain_seconds)


def _gone(pid: int) -> bool:
    """A zombie is gone too, where /proc tells."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"Z")
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may have closed
        print(f"meshgate: {text}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        sys.exit(Supervisor(int(sys.argv[1]), int(sys.argv[2]), settings.load(Home())).run())
    except MeshgateError as failure:
        sys.exit(f"meshgate: {failure}")
