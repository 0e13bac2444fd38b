"""One WebSocket, wrapped once for the hub and for clients.

simple-websocket makes the handshake. Its own reader thread is left out, because it buffers without
bound, counts characters for bytes, and writes pongs into the middle of other frames. Here one
caller reads, anyone may write, a write never blocks, and both directions have a bound.

Under gevent the threads and locks of this module are greenlets and their locks.
"""

import _thread
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from simple_websocket.ws import Base

from meshgate.ws.framing import Framing
from meshgate.ws.waiting import Waiters

PING_SECONDS = 10.0
MAX_BACKLOG_BYTES = 64 << 20
NORMAL, GOING_AWAY, LOST, POLICY, BROKEN, TRY_LATER = 1000, 1001, 1006, 1008, 1011, 1013
SILENT = "heartbeat_timeout"

_READ_BYTES = 64 << 10
_WRITE_BYTES = 256 << 10
_BATCH_FRAMES = 500
_FRAME_OVERHEAD = 64  # what one costs in memory, beside its bytes
_SIGN_OF_LIFE = 16 << 10  # so many bytes between two pings count as a pong, which may be behind them
_CLOSE_SECONDS = 2.0
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

Wait = Callable[[int, bool, float], object]
"""Returns when a descriptor can be written (if the flag is set) or read, or after so many seconds."""


class LinkClosed(Exception):
    """The WebSocket has closed, with this close code and reason."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(f"{reason or 'closed'} ({code})")
        self.code = code
        self.reason = reason


class NoThread:
    """Given to simple-websocket as its `thread_class`, so that it starts no reader."""

    name = ""

    def __init__(self, target: object) -> None:
        pass

    def start(self) -> None:
        pass


def _poll(descriptor: int, writing: bool, seconds: float) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT if writing else select.POLLIN)
    poller.poll(seconds * 1000)


class Link:
    """An open WebSocket, for use in a `with`. One thread at a time calls `receive`, and only inside it."""

    def __init__(
        self, websocket: Base, *, max_frame: int, max_backlog: int = MAX_BACKLOG_BYTES, wait: Wait = _poll
    ) -> None:
        self.batch = False  # join the frames that are waiting into one JSON array
        self.closed: LinkClosed | None = None
        self.backlog = 0
        self._websocket = websocket
        self._framing = Framing(client=not websocket.is_server, max_frame=max_frame)
        self._socket = websocket.sock
        self._socket.settimeout(0)
        self._descriptor = self._socket.fileno()
        self._max_backlog, self._wait = max_backlog, wait
        self._lock = threading.Lock()
        self._waiters = Waiters(self._lock)
        self._frames: deque[bytes] = deque()
        self._unsent = memoryview(b"")
        self._ping = self._close_frame = b""
        self._writing = False  # in the background
        self._heard = _SIGN_OF_LIFE
        self._ended = False  # nothing more will be read
        self._next_ping = time.monotonic() + PING_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        with suppress(LinkClosed):
            self.receive()  # closing with bytes unread would reset the peer before it saw why
        with self._lock:
            self._waiters.wait_for(lambda: not self._writing)
        self._framing.release()
        self._websocket.connected = False
        self._socket.close()

    def fileno(self) -> int:
        return self._descriptor

    def receive(self, timeout: float | None = None) -> list[str | bytes]:
        """The messages that have arrived (`bytes` if binary), or none after `timeout`.

        It also pings, and raises `LinkClosed` once the peer has closed or gone silent.
        """
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while not self._ended:
            if timeout != 0:
                self._wait(self._descriptor, False, max(0, min(deadline, self._next_ping) - time.monotonic()))
            with self._lock:
                messages = self._read()
            now = time.monotonic()
            if now >= self._next_ping:
                self._heartbeat(now)
            if messages or (now >= deadline and not self._ended):
                return messages
        assert self.closed
        raise LinkClosed(self.closed.code, self.closed.reason)  # a kept one would keep its callers' locals

    def queue(self, *frames: bytes) -> None:
        """Adds text frames, to leave at the next `flush`. A peer that is too far behind is dropped."""
        with self._lock:
            if self.closed:
                return
            if self.backlog < self._max_backlog:
                self._frames += frames
                self.backlog += sum(map(len, frames)) + _FRAME_OVERHEAD * len(frames)
                return
        self.abort(POLICY, "too slow: catch up from history")

    def flush(self) -> None:
        """Writes what the socket takes now. The rest follows in the background."""
        with self._lock:
            if not self._write():
                self._wake_writer()

    def send(self, *frames: bytes) -> None:
        self.queue(*frames)
        self.flush()

    def post(self, frame: bytes) -> None:
        """Like `send`, but written in the background, so that a burst leaves as one write."""
        self.queue(frame)
        with self._lock:
            if not self.closed:
                self._wake_writer()

    def wait_for_room(self, limit: int, timeout: float | None = None) -> bool:
        """Waits until at most `limit` bytes are queued, or the link has closed."""
        with self._lock:
            return self._waiters.wait_for(lambda: self.backlog <= limit or bool(self.closed), timeout)

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        """Sends what is queued, then the close frame. It does not wait."""
        with self._lock:
            self._close(code, reason)

    def abort(self, code: int, reason: str) -> None:
        with self._lock:
            self._frames.clear()
            self._close(code, reason)

    # All that follows, but for `_heartbeat` and `_keep_writing`, runs under the lock.

    def _read(self) -> list[str | bytes]:
        try:
            data = self._socket.recv(_READ_BYTES)
            if not data:
                raise ConnectionResetError
        except _WOULD_BLOCK:
            return []
        except OSError:
            self._end(LOST, "the connection was lost")
            return []
        framing, was_closed = self._framing, self.closed
        messages = framing.read(data)
        self._heard += len(data)
        if framing.fault:
            self._close(*framing.fault)
        if framing.peer_close:
            self._end(*framing.peer_close)
        if self.closed:
            framing.pong = b""
        elif framing.pong and not self._write():
            self._wake_writer()
        return [] if was_closed else messages

    def _heartbeat(self, now: float) -> None:
        self._next_ping = now + PING_SECONDS
        if self._heard < _SIGN_OF_LIFE and not self._framing.got_pong:
            self.abort(POLICY, SILENT)
            self._ended = True
            return
        with self._lock:
            self._heard, self._framing.got_pong = 0, False
            if not self.closed:
                self._ping = self._framing.ping()
        self.flush()

    def _close(self, code: int, reason: str) -> None:
        if not self.closed:
            self.closed = LinkClosed(code, reason)
            if code != LOST:
                self._close_frame = self._framing.close(code, reason)
            self._wake_writer()

    def _end(self, code: int, reason: str) -> None:
        self._ended = True
        self._frames.clear()
        self._close(code, reason)
        self._waiters.notify()

    def _write(self) -> bool:
        """Writes until the socket is full, and says whether all has left."""
        try:
            while self._unsent or self._refill():
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except _WOULD_BLOCK:
            return False
        except OSError:
            self._frames.clear()
            self._close_frame = b""
            self._close(LOST, "the connection was lost")
        self._unsent = memoryview(b"")
        return True

    def _refill(self) -> bool:
        data = self._framing.pong + self._ping
        self._framing.pong = self._ping = b""
        if self._frames:
            data += self._framed()
        elif self._close_frame:
            data += self._close_frame
            self._close_frame = b""
        self._unsent = memoryview(data)
        return bool(data)

    def _framed(self) -> bytes:
        if len(self._frames) <= _BATCH_FRAMES and self.backlog <= _WRITE_BYTES:
            frames, self._frames = self._frames, deque()
            self.backlog = 0
        else:
            frames = self._first_frames()
        if self.batch and len(frames) > 1:
            return self._framing.text(b"[%b]" % b",".join(frames))
        return b"".join(map(self._framing.text, frames))

    def _first_frames(self) -> deque[bytes]:
        frames = deque([self._frames.popleft()])
        size = len(frames[0])
        while self._frames and len(frames) < _BATCH_FRAMES and size + len(self._frames[0]) < _WRITE_BYTES:
            frames.append(self._frames.popleft())
            size += len(frames[-1])
        self.backlog -= size + _FRAME_OVERHEAD * len(frames)
        return frames

    def _wake_writer(self) -> None:
        if self._writing:
            self._waiters.notify()
        else:
            self._writing = True
            _thread.start_new_thread(self._keep_writing, ())  # `Thread.start` would wait for it

    def _keep_writing(self) -> None:
        give_up = float("inf")
        blocked = False
        while time.monotonic() < give_up:
            with self._lock:
                before = self.backlog, len(self._unsent)
                done = self._write()
                if blocked and before != (self.backlog, len(self._unsent)):
                    self._heard = _SIGN_OF_LIFE  # a slow reader, with our ping behind its data
                blocked = not done
                self._waiters.notify()
                if self.closed:
                    give_up = min(give_up, time.monotonic() + _CLOSE_SECONDS)
                    if done:
                        self._waiters.wait_for(lambda: self._ended, _CLOSE_SECONDS / 2)
                        break
                elif done and not self._waiters.wait_for(self._has_work, 1.0):
                    self._writing = False
                    return
            if blocked:
                self._wait(self._descriptor, True, 0.5)
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS: the reader may be in it
        with self._lock:
            self._writing = False
            self._waiters.notify()

    def _has_work(self) -> bool:
        return bool(self._frames or self._unsent or self._framing.pong or self._ping or self.closed)
