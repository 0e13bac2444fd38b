"""One WebSocket on its own, against plain wsproto at the other end of a socket pair."""

import contextlib
import socket
import types

import pytest
from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Ping, Pong, TextMessage

from meshgate.ws import link


class Peer:
    def __init__(self, sock):
        self.sock, self.protocol = sock, Connection(ConnectionType.CLIENT)
        sock.settimeout(20)

    def encoded(self, *events):
        return b"".join(map(self.protocol.send, events))

    def send(self, *events):
        self.sock.sendall(self.encoded(*events))

    def events(self):
        """Until the link hangs up. The pieces of a text come joined."""
        text = ""
        while data := self.sock.recv(4096):
            self.protocol.receive_data(data)
            for event in self.protocol.events():
                if not isinstance(event, TextMessage):
                    yield event
                    continue
                text += event.data
                if event.message_finished:
                    yield text
                    text = ""


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def make(max_frame=1000, **options):
            ours, theirs = socket.socketpair()
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
            websocket = types.SimpleNamespace(sock=ours, is_server=True)
            made = stack.enter_context(link.Link(websocket, max_frame=max_frame, **options))
            return made, Peer(stack.enter_context(theirs))

        yield make


def ending(ours):
    with pytest.raises(link.LinkClosed) as closed:
        ours.receive(20)
    return closed.value.code, closed.value.reason


def test_input_may_come_a_byte_at_a_time(connect):
    ours, peer = connect()
    received, first = [], TextMessage("é☃", message_finished=False)
    for byte in peer.encoded(
        first, Ping(b"p"), TextMessage("😀" * 50), BytesMessage(b"\xff"), TextMessage("")
    ):
        peer.sock.send(bytes([byte]))
        received += ours.receive(0)
    assert received == ["é☃" + "😀" * 50, b"\xff", ""]
    assert next(peer.events()) == Pong(b"p")


def test_partial_writes_keep_frames_whole_and_in_order_around_a_pong(connect):
    ours, peer = connect()
    texts = [f"{number}☃" * 20_000 for number in range(8)]
    ours.send(*(text.encode() for text in texts))
    assert not ours.wait_for_room(0, timeout=0)
    peer.send(Ping(b"p"))
    assert ours.receive(0) == []
    events = peer.events()
    heard = [next(events) for _ in range(9)]
    heard.remove(Pong(b"p"))
    assert (heard, ours.backlog) == (texts, 0)


def test_our_close_follows_what_was_queued(connect):
    ours, peer = connect()
    ours.queue(b"last")
    ours.close(link.GOING_AWAY, "bye")
    ours.send(b"too late")
    assert list(peer.events()) == ["last", CloseConnection(1001, "bye")]
    assert ending(ours) == (1001, "bye")


@pytest.mark.parametrize(("code", "reason"), [(1000, "done"), (1005, ""), (4000, "☃")])
def test_the_peers_close_is_answered_and_loses_no_message(connect, code, reason):
    ours, peer = connect()
    goodbye = b"\x88\x80\0\0\0\0" if code == 1005 else None  # a close with no code
    peer.sock.sendall(
        peer.encoded(TextMessage("last")) + (goodbye or peer.encoded(CloseConnection(code, reason)))
    )
    assert ours.receive(20) == ["last"]
    assert ending(ours) == (code, reason)
    assert list(peer.events()) == [CloseConnection(code, reason)]


def test_a_connection_that_breaks_inside_a_frame_is_lost(connect):
    ours, peer = connect()
    peer.sock.sendall(peer.encoded(TextMessage("unfinished"))[:-1])
    peer.sock.close()
    assert ending(ours)[0] == link.LOST


@pytest.mark.parametrize(
    ("data", "code"),
    [(b"\x81\x02hi", 1002), (b"\x81\x81\0\0\0\0\xff", 1007), (b"\x81\x86\0\0\0\0" + "☃☃".encode(), 1009)],
    ids=["unmasked", "not UTF-8", "too many bytes"],
)
def test_a_bad_frame_closes_with_its_code(connect, data, code):
    ours, peer = connect(max_frame=5)
    peer.sock.sendall(data)
    assert ending(ours)[0] == code
    assert [event.code for event in peer.events()] == [code]


def test_a_peer_that_does_not_read_is_dropped(connect):
    ours, _ = connect(max_backlog=100_000)
    for _ in range(100):
        ours.send(b"x" * 10_000)
    assert ending(ours) == (link.POLICY, "too slow: catch up from history")


def test_a_peer_that_misses_a_ping_is_dropped(connect, monkeypatch):
    monkeypatch.setattr(link, "PING_SECONDS", 0.05)
    ours, peer = connect()
    assert ending(ours) == (link.POLICY, link.SILENT)
    assert list(peer.events()) == [Ping(), CloseConnection(link.POLICY, link.SILENT)]
