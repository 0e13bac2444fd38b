import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgate.client.a2a.sse import read_events

CASES = [
    (b"data: a\n\n", [(b"a", b"")]),
    (b"data:a\r\n\r\ndata: b\r\r", [(b"a", b""), (b"b", b"")]),
    (b"data: a\r\ndata: b\r\n\r\n", [(b"a\nb", b"")]),
    (b"data:  a \n\n", [(b" a ", b"")]),
    (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [(b"a", b"")]),
    (b": keep-alive\n\nretry: 5\nevent: x\ndata: a:b\n\n", [(b"a:b", b"")]),
    (b"data\n\ndata\ndata\n\n", [(b"", b""), (b"\n", b"")]),
    (b"id: 7\ndata: a\n\ndata: b\n\nid\ndata: c\n\n", [(b"a", b"7"), (b"b", b"7"), (b"c", b"")]),
    (b"id: 1\n\nid: 2\0\ndata: a\n\n", [(b"a", b"1")]),
    (b"data: a\n\ndata: cut\n", [(b"a", b"")]),
    ("data: a\u2028b\x85c\x0bd\x0c\n\n".encode(), [("a\u2028b\x85c\x0bd\x0c".encode(), b"")]),
]


@pytest.mark.parametrize(("stream", "events"), CASES)
def test_whole_and_byte_by_byte(stream, events):
    assert list(read_events([stream])) == events
    assert list(read_events(bytes([byte]) for byte in stream)) == events


@given(st.lists(st.sampled_from([b"data", b"id", b":", b" ", b"x", b"\r", b"\n", b"\n", b""]), max_size=60))
def test_where_the_chunks_are_cut_does_not_matter(pieces):
    assert list(read_events(pieces)) == list(read_events([b"".join(pieces)]))


def test_an_event_is_given_before_more_is_read():
    chunks = iter([b"data: a\r\r", b"later"])
    assert next(read_events(chunks)).data == b"a"
    assert next(chunks) == b"later"


def test_a_large_event_in_small_pieces():
    [event] = read_events([b"data: ", *[b"x" * 128] * 250_000, b"\n\n"])
    assert len(event.data) == 32_000_000
