"""What the gRPC process and its hub send each other, as MessagePack. Each frame follows its length."""

from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


class Listening(msgspec.Struct, frozen=True):
    """Where and how the gRPC process listens. It is the process's argument, as JSON."""

    host: str
    port: int
    max_request_bytes: int
    shared_port: bool  # other hub processes listen on it too
    certfile: str | None = None
    keyfile: str | None = None
    client_ca: str | None = None  # if set, a caller needs a certificate from this authority


class _Frame(msgspec.Struct, array_like=True, tag=True):
    pass


class Started(_Frame):
    """The gRPC process's first frame. `failure` says why it cannot serve, if it cannot."""

    failure: str = ""


class GrpcCall(_Frame):
    id: int
    operation: str
    tenant: str
    peer: tuple[str, int]
    metadata: list[tuple[str, str]]
    params: bytes  # in ProtoJSON


class Continue(_Frame):
    """Asks for a stream's next events, or says that its caller has gone. So a slow one piles nothing up."""

    id: int
    wanted: bool


class GrpcAnswer(_Frame):
    """The result of a call, or the next events of a stream, in ProtoJSON."""

    id: int
    results: list[bytes]
    last: bool = True
    headers: list[tuple[str, str]] = []
    error: dict[str, Any] | None = None  # as in HTTP+JSON


FromGrpc = Started | GrpcCall | Continue

_encode = msgspec.msgpack.Encoder().encode


def framed(frame: _Frame) -> bytes:
    body = _encode(frame)
    return len(body).to_bytes(4) + body


class FrameReader(Generic[T]):
    def __init__(self, kind: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[T]:
        """The frames that these bytes complete."""
        buffer, frames = self._buffer, []
        buffer += data
        while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            frames.append(self._decode(buffer[4:end]))
            del buffer[:end]
        return frames
