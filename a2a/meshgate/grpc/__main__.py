"""The gRPC process: `python -m meshgate.grpc LISTENING FD`. It ends when its hub closes the socket FD."""

import asyncio
import signal
import socket
import sys
from pathlib import Path

import grpc
import msgspec

from meshgate.grpc import service
from meshgate.grpc.frames import Listening, Started, framed
from meshgate.grpc.hub_line import HubLine

MAX_CALLS = 20_000
_PORT_SECONDS = 2.0  # the process of a hub that has just died may still hold the port
_GRACE_SECONDS = 0.5


async def serve(where: Listening, sock: socket.socket) -> None:
    options = {
        "grpc.so_reuseport": int(where.shared_port),
        "grpc.max_receive_message_length": min(where.max_request_bytes, 2**31 - 1),
        "grpc.max_metadata_size": 32 << 10,  # a JWT with many groups is long
        "grpc.keepalive_time_ms": 60_000,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.max_pings_without_data": 0,
        "grpc.http2.min_ping_interval_without_data_ms": 5_000,
    }
    if failure := await _why_unusable(where):
        sock.sendall(framed(Started(failure)))
        return
    _, hub = await asyncio.get_running_loop().create_unix_connection(HubLine, sock=sock)
    server = grpc.aio.server(None, [service.handlers(hub)], None, list(options.items()), MAX_CALLS)
    address = f"[{where.host}]:{where.port}" if ":" in where.host else f"{where.host}:{where.port}"
    if where.certfile:
        pair = Path(where.keyfile or where.certfile).read_bytes(), Path(where.certfile).read_bytes()
        authority = Path(where.client_ca).read_bytes() if where.client_ca else None
        server.add_secure_port(address, grpc.ssl_server_credentials([pair], authority, bool(authority)))
    else:
        server.add_insecure_port(address)
    await server.start()
    hub.tell(Started())
    await hub.closed.wait()
    await server.stop(_GRACE_SECONDS)


async def _why_unusable(where: Listening) -> str:
    """Tries the port first, since grpcio does not say why it cannot listen."""
    family, failure = socket.AF_INET6 if ":" in where.host else socket.AF_INET, ""
    for _ in range(20):
        try:
            socket.create_server(
                (where.host, where.port), family=family, reuse_port=where.shared_port
            ).close()
        except OSError as error:
            failure = f"Cannot listen for gRPC: {error.strerror}. Change grpc_port."
            await asyncio.sleep(_PORT_SECONDS / 20)
        else:
            return ""
    return failure


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # these reach the whole group, and the hub may drain for long
    asyncio.run(
        serve(msgspec.json.decode(sys.argv[1], type=Listening), socket.socket(fileno=int(sys.argv[2])))
    )
