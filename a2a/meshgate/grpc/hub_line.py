"""The gRPC process's socket to its hub, which all calls share."""

import asyncio
import itertools
from typing import Any

from meshgate.grpc.frames import Continue, FrameReader, GrpcAnswer, GrpcCall, Started, framed

_GONE = {"status": "UNAVAILABLE", "message": "The hub has stopped. Try again.", "details": []}


class HubLine(asyncio.Protocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed = asyncio.Event()
        self.ids = itertools.count()
        self._reader: FrameReader[GrpcAnswer] = FrameReader(GrpcAnswer)
        self._awaited: dict[int, asyncio.Future[GrpcAnswer]] = {}
        self._unsent: list[bytes] = []

    async def ask(self, frame: GrpcCall | Continue) -> GrpcAnswer:
        if self.closed.is_set():
            return GrpcAnswer(frame.id, [], error=_GONE)
        self._awaited[frame.id] = self._loop.create_future()
        self.tell(frame)
        try:
            return await self._awaited[frame.id]
        finally:
            del self._awaited[frame.id]

    def tell(self, frame: Started | GrpcCall | Continue) -> None:
        """The frames of one round of the event loop leave in one write."""
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(framed(frame))

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        for answer in self._reader.feed(data):
            self._deliver(answer)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        for call in self._awaited:
            self._deliver(GrpcAnswer(call, [], error=_GONE))

    def _deliver(self, answer: GrpcAnswer) -> None:
        if (awaited := self._awaited.get(answer.id)) and not awaited.done():
            awaited.set_result(answer)

    def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if not self.closed.is_set():
            self._transport.write(data)
