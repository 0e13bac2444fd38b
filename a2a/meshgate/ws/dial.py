"""Opens a WebSocket, with simple-websocket's handshake."""

import socket
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from simple_websocket.ws import Base
from wsproto import ConnectionType
from wsproto.events import AcceptConnection, RejectConnection, RejectData, Request
from wsproto.utilities import RemoteProtocolError

from meshgate.ws.link import MAX_BACKLOG_BYTES, Link, NoThread
from meshgate.ws.tls import tls_context


@dataclass(eq=False)
class HandshakeRefused(Exception):
    """The server answered the upgrade with an ordinary HTTP response."""

    status: int
    body: bytes


class _Client(Base):
    """simple-websocket's own client has no timeout, tries one address, and spins on a closed socket."""

    def __init__(self, sock: socket.socket, request: Request) -> None:
        self._request = request
        super().__init__(sock, ConnectionType.CLIENT, thread_class=NoThread)

    def handshake(self) -> None:
        self.sock.sendall(self.ws.send(self._request))
        deadline = time.monotonic() + (self.sock.gettimeout() or 0)
        status, body = 0, b""
        # The head is read by the byte, because what follows an acceptance is the link's.
        while time.monotonic() < deadline and (data := self.sock.recv(4096 if status else 1)):
            self.ws.receive_data(data)
            for event in self.ws.events():
                if isinstance(event, AcceptConnection):
                    self.connected = True
                    return
                if isinstance(event, RejectConnection):
                    status = event.status_code
                elif isinstance(event, RejectData):
                    body += event.data
                    if event.body_finished or len(body) > 4096:
                        raise HandshakeRefused(status, body)
        raise ConnectionError("the server did not finish the WebSocket handshake")


def dial(
    url: str,
    *,
    token: str | None,
    max_frame: int,
    max_backlog: int = MAX_BACKLOG_BYTES,
    timeout: float = 10.0,
) -> Link:
    """Connects to a ws, wss, http or https URL. Raises `OSError` or `HandshakeRefused`."""
    parts = urlsplit(url)
    secure = parts.scheme in ("wss", "https")
    sock = socket.create_connection((parts.hostname, parts.port or (443 if secure else 80)), timeout)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secure:
            sock = tls_context().wrap_socket(sock, server_hostname=parts.hostname)
        headers = [(b"Authorization", f"Bearer {token}".encode())] if token else []
        client = _Client(sock, Request(parts.netloc, parts.path or "/", extra_headers=headers))
    except RemoteProtocolError as error:
        sock.close()
        raise ConnectionError(f"the server does not speak WebSocket: {error}") from None
    except BaseException:
        sock.close()
        raise
    return Link(client, max_frame=max_frame, max_backlog=max_backlog)
