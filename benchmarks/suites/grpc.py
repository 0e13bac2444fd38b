"""SendMessage over gRPC.

The calls and the agent are those of the `send` suite, with one call in flight on each HTTP/2 connection.
meshgate passes each call from its gRPC process to the hub, and from there to a worker, and syncs to SQLite
before it answers. `sdk-` is `a2a-sdk` under `grpc.aio` with uvloop, in memory or on SQLite in WAL mode.
"""

import contextlib
import struct
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Self

from a2a import types

from benchmarks import answers, load, servers
from benchmarks.answers import WrongAnswer
from benchmarks.report import Goal, Result
from benchmarks.rounds import US, Plan
from tests.support.hubs import free_port

GOALS = {1: {}, 32: {"sdk-memory": Goal(2), "sdk-sqlite": Goal(2)}}

# RFC 9113, sections 4.1 and 6.
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_FIELDS = {
    ":method": "POST",
    ":scheme": "http",
    ":path": "/lf.a2a.v1.A2AService/SendMessage",
    ":authority": "127.0.0.1",
    "content-type": "application/grpc",
    "te": "trailers",
    "a2a-version": "1.0",
}
_HEAD = b"".join(b"\0%c%b%c%b" % (len(k), k.encode(), len(v), v.encode()) for k, v in _FIELDS.items())


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload


class GrpcConnection(load.Connection):
    """Just enough HTTP/2 for small unary calls. grpcio's client would take much of the servers' cores."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._stream, self._unread = -1, b""
        window = _frame(_WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4))
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS, 0, 0) + window)

    def send(self, request: bytes) -> Self:
        self._stream += 2
        data = _frame(_DATA, _END_STREAM, self._stream, b"\0" + len(request).to_bytes(4) + request)
        return super().send(_frame(_HEADERS, _END_HEADERS, self._stream, _HEAD) + data)

    def read(self) -> bool:
        if not (received := self.socket.recv(65536)):
            raise WrongAnswer("the server closed the connection")
        data = self._unread + received
        while len(data) >= (end := 9 + int.from_bytes(data[:3])):
            kind, flags, payload, data = data[3], data[4], data[9:end], data[end:]
            if kind == _DATA:
                self.pieces.append((time.monotonic(), payload))
            elif kind == _HEADERS and flags & _END_STREAM:
                self.done = True
            elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                self.socket.sendall(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            elif kind == _GO_AWAY or (kind == _RESET and any(payload)):
                raise WrongAnswer(f"the server broke off: {payload!r}")
        self._unread = data
        return self.done

    def body(self) -> bytes:
        return b"".join([piece for _, piece in self.pieces])[5:]


def echo() -> tuple[bytes, Callable[[bytes], object]]:
    key = uuid.uuid4().hex
    message = types.Message(message_id=key, role=types.Role.ROLE_USER, parts=[types.Part(text=key)])

    def check(body: bytes) -> None:
        task = types.SendMessageResponse.FromString(body).task
        said = [part.text for artifact in task.artifacts for part in artifact.parts]
        answers.expect((task.status.state, said), (types.TaskState.TASK_STATE_COMPLETED, [key]), "the task")

    return types.SendMessageRequest(tenant="bench", message=message).SerializeToString(), check


def run(plan: Plan) -> Iterator[Result]:
    stores = {"sdk-memory": "memory", "sdk-sqlite": f"sqlite+aiosqlite:///{plan.new_folder()}/tasks.sqlite"}
    with contextlib.ExitStack() as stack:
        running = {}
        for name in plan.chosen(US, *stores):
            if name == US:
                port = free_port()
                running[name] = servers.ours(stack.enter_context(servers.new_hub(plan, grpc_port=port)))
                running[name].url = f"http://127.0.0.1:{port}"
            else:
                running[name] = stack.enter_context(servers.python_sdk(stores[name], "grpc"))
            load.hammer({running[name].url: echo}, 8, plan.size(1, 0.3), kind=GrpcConnection)
        for connections, goals in GOALS.items():
            yield plan.compare(
                f"{connections} connection{'s' * (connections > 1)}",
                "requests/s",
                running,
                lambda one, lanes=connections: one.weighed(
                    load.hammer({one.url: echo}, lanes, plan.size(1.2, 0.5), kind=GrpcConnection)
                ),
                goals,
            )
