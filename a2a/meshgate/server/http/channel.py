"""A connection's socket, with a bound on how long a slow peer is waited for."""

import socket
import ssl
import time
from contextlib import nullcontext, suppress
from typing import Any

import gevent
from gevent.hub import Waiter

PIECE_BYTES = 256 << 10
PIECE_SECONDS = 30.0  # that a peer may keep us waiting, in all, while it sends or takes one piece
LINGER_SECONDS = 5.0
READ_BYTES = 64 << 10
_WRITE_COST = 4096  # a small write keeps the event loop about as long as so many bytes of a large one
_NO_TIMER = nullcontext()
_READABLE = 1  # the event of a gevent watcher


def let_others_run() -> None:
    """A fast peer never makes us wait. `sleep(0)` would not poll the other sockets."""
    gevent.sleep(1e-6)


class Channel:
    """Each method raises `TimeoutError` if the peer is too slow, and another `OSError` if it has gone."""

    __slots__ = ("_late", "_patience", "_readable", "_received", "_sent", "socket", "tls", "unread")

    def __init__(self, sock: Any, idle_seconds: float) -> None:
        self.socket = sock
        self.tls = isinstance(sock, ssl.SSLSocket)
        self.unread = b""  # received, and not yet parsed
        self._patience, self._received, self._sent = PIECE_SECONDS, 0, 0
        loop: Any = gevent.get_hub().loop
        self._readable = loop.io(sock.fileno(), _READABLE)
        self._late = loop.timer(idle_seconds, idle_seconds)

    def await_request(self, deadline: float) -> bytes:
        """The first bytes of the next request; none if the peer has hung up."""
        self._patience, self._received, self._sent = PIECE_SECONDS, 0, 0
        if data := self.unread:
            self.unread = b""
            let_others_run()
            return data
        if self.tls and self.socket.pending():
            let_others_run()
        else:
            self._wait_readable()
        return self.receive(deadline)

    def receive(self, deadline: float) -> bytes:
        """A socket's own timeout starts again with every byte, so this takes a deadline."""
        return self._receive(READ_BYTES, deadline - time.monotonic())

    def receive_body(self, most: int) -> bytes:
        """At least one byte."""
        if self.unread:
            known, self.unread = self.unread[:most], self.unread[most:]
            return known
        if self._received >= PIECE_BYTES:
            self._patience, self._received = PIECE_SECONDS, 0
            let_others_run()
        began = time.monotonic()
        data = self._receive(min(most, PIECE_BYTES), self._patience)
        if not data:
            raise ConnectionResetError("the peer hung up before the end of its body")
        self._patience -= time.monotonic() - began
        self._received += len(data)
        return data

    def send(self, data: bytes) -> None:
        if len(data) > PIECE_BYTES:
            whole = memoryview(data)
            for start in range(0, len(data), PIECE_BYTES):
                self._send_piece(whole[start : start + PIECE_BYTES])
        else:
            self._send_piece(data)

    def linger(self) -> None:
        """Ends our half, and discards what the peer still sends, for a while.

        Closing at once would reset a peer that is still sending before it read why it was refused.
        """
        deadline = time.monotonic() + LINGER_SECONDS
        with suppress(OSError):
            if not self.tls:  # under TLS that would end the encryption of both halves
                self.socket.shutdown(socket.SHUT_WR)
            while self.receive(deadline):
                let_others_run()

    def close(self) -> None:
        self._readable.close()
        self._late.close()
        with suppress(OSError):
            self.socket.close()

    def _receive(self, most: int, seconds: float) -> bytes:
        if seconds <= 0:
            raise TimeoutError
        self.socket.settimeout(seconds)
        # One read waits for a whole TLS record, and each of its bytes restarts the socket's timeout.
        with gevent.Timeout(seconds, TimeoutError) if self.tls else _NO_TIMER:
            data: bytes = self.socket.recv(most)
        return data

    def _send_piece(self, piece: bytes | memoryview) -> None:
        if self._sent >= PIECE_BYTES:
            self._sent = 0
            let_others_run()
        self._sent += len(piece) + _WRITE_COST
        seconds, deadline = PIECE_SECONDS, time.monotonic() + PIECE_SECONDS
        while seconds > 0:
            self.socket.settimeout(seconds)
            if (count := self.socket.send(piece)) == len(piece):
                return
            piece, seconds = memoryview(piece)[count:], deadline - time.monotonic()
        raise TimeoutError

    def _wait_readable(self) -> None:
        """Every request waits here, which spares it a read that would fail, and gevent's `Timeout`."""
        waiter: Waiter[bool] = Waiter()
        self._readable.start(waiter.switch, True)
        self._late.again(waiter.switch, False)  # `start` would go on with what the last wait left
        try:
            if not waiter.get():
                raise TimeoutError
        finally:
            self._readable.stop()
            self._late.stop()
