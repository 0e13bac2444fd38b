"""Keeps the gRPC process running beside a hub process, and carries its calls. Each dies with its hub."""

import itertools
import logging
import socket
import ssl
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import gevent
import msgspec
from gevent.event import Event
from gevent.queue import SimpleQueue

from meshgate.errors import SetupError
from meshgate.grpc.frames import (
    Continue,
    FrameReader,
    FromGrpc,
    GrpcAnswer,
    GrpcCall,
    Listening,
    Started,
    framed,
)
from meshgate.server.http.channel import let_others_run
from meshgate.settings import Settings
from meshgate.wire.rpc import OPERATIONS

Answers = Callable[[GrpcCall], Generator[GrpcAnswer, None, None]]

_READ_BYTES = 256 << 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0

log = logging.getLogger("meshgate")


def listening(settings: Settings, host: str, cfg: Any) -> Listening:
    """On the hub's own address, with its TLS if it has any. `cfg` is gunicorn's."""
    client_ca = cfg.ca_certs if cfg.cert_reqs == ssl.CERT_REQUIRED else None
    port, shared = settings.grpc_port or 0, bool(settings.redis_url)
    return Listening(host, port, settings.max_body_bytes, shared, cfg.certfile, cfg.keyfile, client_ca)


class GrpcProcess:
    """It starts at once, and so loads while the hub opens its store. Calls wait until `serve`."""

    def __init__(self, where: Listening) -> None:
        self.where = where
        self._line = _Line(where)

    def wait_until_listening(self) -> None:
        """Raises `SetupError` if it cannot listen."""
        self._line.wait_until_listening()

    def serve(self, answers: Answers) -> None:
        """Runs for as long as the hub does."""
        pause = _FIRST_PAUSE
        while True:
            try:
                self._line.wait_until_listening()
                pause = _FIRST_PAUSE
                self._line.serve(answers)
                why = "The gRPC process has died."
            except SetupError as error:
                why = str(error)
            self._line.close()
            log.error("%s Another starts in %g s.", why, pause)
            gevent.sleep(pause)
            self._line, pause = _Line(self.where), min(pause * 4, _LONGEST_PAUSE)

    def finish(self) -> None:
        """Gives the last answers a moment to leave."""
        with gevent.Timeout(1, False):
            while self._line.busy:
                gevent.sleep(0.01)


class _Line:
    """One gRPC process, and the socket to it. Nobody else can reach that, so the hub believes it."""

    def __init__(self, where: Listening) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            arguments = [msgspec.json.encode(where).decode(), str(theirs.fileno())]
            command = [sys.executable, "-P", "-m", "meshgate.grpc", *arguments]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._frames = self._read()
        self._started: Started | None = None
        self._early: list[FromGrpc] = []
        self._calls = 0
        self._streams: dict[int, SimpleQueue[bool]] = {}  # whether each one's caller wants more
        self._unsent: list[bytes] = []
        self._has_unsent = Event()
        self._writer = gevent.spawn(self._write)

    @property
    def busy(self) -> bool:
        return bool(self._calls or self._has_unsent.is_set())

    def wait_until_listening(self) -> None:
        while not self._started:
            frame = next(self._frames, Started("The gRPC process did not start. The lines above say why."))
            if isinstance(frame, Started):
                self._started = frame
            else:
                self._early.append(frame)
        if self._started.failure:
            raise SetupError(self._started.failure)

    def serve(self, answers: Answers) -> None:
        for frame in itertools.chain(self._early, self._frames):
            if isinstance(frame, GrpcCall):
                self._calls += 1
                if OPERATIONS[frame.operation].streams:
                    self._streams[frame.id] = SimpleQueue()
                gevent.spawn_raw(self._answer, frame.id, answers(frame))
            elif isinstance(frame, Continue) and frame.id in self._streams:
                self._streams[frame.id].put(frame.wanted)

    def close(self) -> None:
        for wanted in self._streams.values():
            wanted.put(False)
        self._writer.kill()
        self._socket.close()
        self._process.kill()
        self._process.wait()

    def _answer(self, call: int, answers: Generator[GrpcAnswer, None, None]) -> None:
        try:
            with closing(answers):
                for answer in answers:
                    self._unsent.append(framed(answer))
                    self._has_unsent.set()
                    if answer.last or not self._streams[call].get():
                        break
        finally:
            self._calls -= 1
            self._streams.pop(call, None)

    def _read(self) -> Iterator[FromGrpc]:
        reader: FrameReader[FromGrpc] = FrameReader(FromGrpc)
        with suppress(OSError):
            while data := self._socket.recv(_READ_BYTES):
                yield from reader.feed(data)
                if len(data) >= _READ_BYTES // 4:
                    let_others_run()

    def _write(self) -> None:
        """The answers of one commit leave in one write."""
        with suppress(OSError):
            while self._has_unsent.wait():
                while self._unsent:
                    data, self._unsent = b"".join(self._unsent), []
                    self._socket.sendall(data)
                self._has_unsent.clear()
