"""Which operating-system user owns the other end of a loopback connection. See sock_diag(7)."""

import os
import socket
import struct
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from meshgate.networks import address_of

Endpoint = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_ANY = 0xFFFFFFFF  # as the states that are asked for, and as a socket's cookie
_QUESTION = struct.Struct("=IHH8x BB2xI 2s2s16s16s4xII")  # nlmsghdr, inet_diag_req_v2, inet_diag_sockid
_ANSWER = struct.Struct("=4xH10x xB2x48x12xII")  # nlmsghdr's type; inet_diag_msg's state, uid and inode


class SocketOwners:
    """Asks the kernel for one socket by its addresses, which costs the same however many are open."""

    def __init__(self) -> None:
        self._by_connection: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self._kernel = _kernel_that_tells()

    def is_another_users(self, environ: dict[str, Any]) -> bool:
        """Whether the caller's socket is not this process's user's. False where the system cannot say."""
        if self._kernel is None or "REMOTE_PORT" not in environ:
            return False
        connection = environ.get("gunicorn.socket")
        if connection is not None and (known := self._by_connection.get(connection)) is not None:
            return known
        peer = environ["REMOTE_ADDR"], int(environ["REMOTE_PORT"])
        if connection is None:  # a gRPC call
            return (
                _owner(self._kernel, peer, (environ["SERVER_NAME"], int(environ["SERVER_PORT"])))
                != os.geteuid()
            )
        foreign = _owner(self._kernel, peer, connection.getsockname()[:2]) != os.geteuid()
        self._by_connection[connection] = foreign
        return foreign


def _kernel_that_tells() -> socket.socket | None:
    """A netlink socket, if the kernel names the owner of a connection of our own through it."""
    try:
        kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    except (AttributeError, OSError):  # not Linux, or a sandbox
        return None
    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as probe:
        probe.connect(listener.getsockname())
        if _owner(kernel, probe.getsockname(), listener.getsockname()) == os.geteuid():
            return kernel
    kernel.close()
    return None


def _owner(kernel: socket.socket, peer: Endpoint, ours: Endpoint) -> int | None:
    """The user id of the socket that is bound to `peer` and connected to `ours`, while a process holds it."""
    source, target = address_of(peer[0]), address_of(ours[0])
    if source is None:
        return None
    target = source if target is None or target.is_unspecified else target
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    header = _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    wanted = peer[1].to_bytes(2), ours[1].to_bytes(2), source.packed, target.packed, _ANY, _ANY
    kernel.send(_QUESTION.pack(*header, family, socket.IPPROTO_TCP, _ANY, *wanted))
    # The answer is there by the time that `send` returns, so no other greenlet runs in between.
    kind, state, user, inode = _ANSWER.unpack_from(kernel.recv(8192).ljust(_ANSWER.size, b"\0"))
    # With no such connection the kernel names a listener on that port, and it calls a closed socket root's.
    return int(user) if kind == _SOCK_DIAG_BY_FAMILY and state != _TCP_LISTEN and inode else None
