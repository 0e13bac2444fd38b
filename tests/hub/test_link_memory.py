"""What a socket has read is freed when it ends. The hub seldom collects garbage, so no cycle may hold it."""

import gc
import socket
import threading
import tracemalloc
import types
from contextlib import suppress

import pytest
from websockets.frames import Frame, Opcode

from meshgate.ws import link
from tests.support.hubs import until

SIZE = 2 << 20
WHOLE = Frame(Opcode.TEXT, b"x" * SIZE).serialize(mask=True)
INPUTS = {
    "half a frame": WHOLE[:-1],
    "a whole frame": WHOLE,
    "a first piece": Frame(Opcode.TEXT, b"x" * SIZE, fin=False).serialize(mask=True),
    "a frame and then nonsense": WHOLE + b"\xff\xff",
}


def read_to_the_end(data):
    ours, theirs = socket.socketpair()
    sender = threading.Thread(target=lambda: (theirs.sendall(data), theirs.shutdown(socket.SHUT_WR)))
    sender.start()
    websocket = types.SimpleNamespace(sock=ours, is_server=True)
    with theirs, link.Link(websocket, max_frame=2 * SIZE) as made, suppress(link.LinkClosed):
        received = []
        while True:
            received += made.receive()
    sender.join()


@pytest.mark.parametrize("kind", INPUTS)
def test_a_lost_socket_leaves_nothing_for_the_collector(kind):
    gc.disable()
    tracemalloc.start()
    try:
        read_to_the_end(INPUTS[kind])
        until(lambda: tracemalloc.get_traced_memory()[0] < SIZE // 2)  # its writer may still be ending
    finally:
        tracemalloc.stop()
        gc.enable()
