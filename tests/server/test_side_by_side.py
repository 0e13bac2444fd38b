"""Our worker class and gunicorn's, given the same bytes: ours takes nothing that gunicorn refuses."""

import contextlib
import http.client
import io
import json
import os
import random
import socket
import time
from urllib.parse import urlencode

import pytest

ROUNDS = int(os.environ.get("HTTP_ROUNDS", 300))
LAST = b"GET /last HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"


class Recording(io.BytesIO):
    """What a server sent, in the shape that http.client reads a socket in."""

    def makefile(self, _mode):
        return self

    def close(self):
        pass


def exchange(server, *pieces):
    """Sends the pieces, and gives all that came back."""
    received = b""
    with server.connect() as sock:
        with contextlib.suppress(OSError):
            for number, piece in enumerate(pieces):
                time.sleep(0.0005 if number else 0)  # so that they are likely to be read apart
                sock.sendall(piece)
            if not server.tls:
                sock.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionResetError):
            while data := sock.recv(1 << 16):
                received += data
    return received


def answers(server, *pieces, first_method="GET"):
    """The status and body of each response, as the standard library's client reads them."""
    recording, found = Recording(exchange(server, *pieces)), []
    while recording.tell() < len(recording.getvalue()):
        response = http.client.HTTPResponse(recording, method="GET" if found else first_method)
        try:
            response.begin()
            found.append((response.status, response.read()))
        except http.client.IncompleteRead as cut:
            return [*found, ("cut", cut.partial)]
    return found


def accepted(found):
    return [body for status, body in found if status == 200]


def valid_request(draw):
    body = draw.choice([b"", b"x", b"\r\n\r\n", b"0\r\n\r\n" + LAST, draw.randbytes(draw.randrange(70_000))])
    target = draw.choice(
        ["/", "/a%20b/%ff%2F%zz?q=%20&r#part", "//twice//", "/unread", "http://other/path?x", "/?", "/;a=b"]
    )
    version = draw.choice(["1.1", "1.1", "1.1", "1.0"])
    headers = draw.sample(
        [
            b"Accept: a",
            b"accept:b \t",
            b"X-Empty:",
            b"X_Forwarded_For: 10.0.0.1",
            b"Content_Length: 3",
            b"X-Latin: caf\xe9\tau lait",
            b"Content-Type: application/json",
            b"Expect: 100-Continue",
            b"Upgrade: h2c\r\nConnection: Upgrade, HTTP2-Settings",
            b"X-Long: " + b"l" * 8000,
        ],
        draw.randrange(5),
    )
    if version == "1.0":
        headers.insert(0, b"Connection: keep-alive")
    if version == "1.1" and draw.random() < 0.5:
        headers.append(draw.choice([b"Transfer-Encoding: chunked", b"transfer-encoding: Chunked "]))
        chunks = [piece for piece in split(draw, body, 4) if piece]
        sizes = [b"%x", b"%X", b"00%x", b"%x;name", b'%x;name="a;b"']
        body = b"".join(draw.choice(sizes) % len(one) + b"\r\n" + one + b"\r\n" for one in chunks)
        body += b"0\r\n" + draw.choice([b"", b"X-Sum: 1\r\n"]) + b"\r\n"
    elif body or draw.random() < 0.5:
        headers.append(b"Content-Length: %d" % len(body))
    line = f"{draw.choice(['GET', 'POST', 'PUT', 'DELETE', 'OPTIONS'])} {target} HTTP/{version}".encode()
    return b"\r\n".join([line, b"Host: h", *headers, b"", body])


def split(draw, data, most):
    """Cuts it anywhere, and with a liking for the middle of a line's end."""
    ends = [at for at in range(1, min(len(data), 400)) if data[at - 1] in b"\r\n"] + [max(len(data) - 2, 0)]
    count = draw.randrange(most)
    cuts = sorted(draw.choice([draw.randint(0, len(data)), draw.choice(ends)]) for _ in range(count))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def test_valid_requests_are_read_alike_however_they_are_cut_up_or_pipelined(ours, theirs, ours_with_tls):
    for seed in range(ROUNDS // 2):
        draw = random.Random(seed)
        requests = [valid_request(draw) for _ in range(draw.randint(1, 3))]
        # Ours asks for a body only when the application wants it. After a refusal none can follow.
        requests = [one for one in requests if not (b"/unread" in one[:30] and b"Expect" in one)]
        data = b"".join(requests) + LAST
        expected = answers(theirs, data)
        assert len(accepted(expected)) == len(requests) + 1, seed
        assert answers(ours, *split(draw, data, 6)) == expected, seed
        if not seed % 5:
            secure = [(status, body.replace(b'"http"', b'"https"')) for status, body in expected]
            assert answers(ours_with_tls, *split(draw, data, 6)) == secure, seed


DAMAGE = [
    *(bytes([byte]) for byte in b"\0\t\n\x0b\r ,-+:;0aG_\x7f\x85\xff"),
    b"",
    b"\r\n",
    b"\r\n ",
    b"\r\n\r\n",
    b"\r\nContent-Length: 1",
    b"\r\nTransfer-Encoding: chunked",
    b"\r\nTransfer-Encoding:",
    b"\r\nHost: other",
]


def test_a_damaged_request_is_refused_or_else_read_as_gunicorn_reads_it(ours, theirs):
    refused = 0
    for seed in range(ROUNDS * 2):
        draw = random.Random(seed)
        while len(data := bytearray(valid_request(draw))) > 600 or b"/unread" in data:
            pass
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(data))
            data[at : at + draw.randrange(2)] = draw.choice(DAMAGE)
        found = answers(ours, *split(draw, bytes(data) + LAST, 2))
        taken = accepted(found)
        assert taken == accepted(answers(theirs, bytes(data) + LAST))[: len(taken)], f"{seed}: {data}"
        assert 500 not in dict(found), (seed, bytes(data))
        refused += not taken
    assert ROUNDS // 2 < refused < ROUNDS * 2 - ROUNDS // 4


def head(*headers, line=b"POST / HTTP/1.1"):
    return b"\r\n".join([line, b"Host: h", *headers, b"", b""])


REFUSED = {
    "two lengths": (head(b"Content-Length: 1", b"Content-Length: 2") + b"ab", 400),
    "the same length twice": (head(b"Content-Length: 1", b"Content-Length: 1") + b"a", 400),
    "a list of lengths": (head(b"Content-Length: 1, 1") + b"a", 400),
    "a signed length": (head(b"Content-Length: +1") + b"a", 400),
    "an empty length": (head(b"Content-Length:"), 400),
    "a length past 64 bits": (head(b"Content-Length: " + b"9" * 30), 400),
    "a length and chunks": (head(b"Content-Length: 5", b"Transfer-Encoding: chunked") + b"0\r\n\r\n", 400),
    "chunks twice": (head(b"Transfer-Encoding: chunked, chunked") + b"0\r\n\r\n", 400),
    "chunks not last": (head(b"Transfer-Encoding: chunked, gzip") + b"0\r\n\r\n", 400),
    "an unknown coding": (head(b"Transfer-Encoding: rot13, chunked") + b"0\r\n\r\n", 501),
    "chunks in 1.0": (head(b"Transfer-Encoding: chunked", line=b"POST / HTTP/1.0") + b"0\r\n\r\n", 400),
    "a chunk size that is no number": (CHUNKED + b"0x1\r\na\r\n0\r\n\r\n", 400),
    "a chunk longer than its size": (CHUNKED + b"1\r\nab\r\n0\r\n\r\n", 400),
    "a malformed extension": (CHUNKED + b'1;a=b"c"\r\na\r\n0\r\n\r\n', 400),
    "an endless extension": (CHUNKED + b"1;" + b"e" * 100_000 + b"\r\na\r\n0\r\n\r\n", 400),
    "endless trailers": (CHUNKED + b"0\r\n" + b"T: t\r\n" * 2000 + b"\r\n", 400),
    "a token in a trailer": (CHUNKED + b"0\r\nAuthorization: Bearer x\r\n\r\n", 400),
    "a body that ends early": (head(b"Content-Length: 1000") + b"a", 400),
    "two hosts": (head(b"Host: other"), 400),
    "two media types": (head(b"Content-Type: a/b", b"Content-Type: c/d"), 400),
    "a space before the colon": (head(b"Content-Length : 0"), 400),
    "a folded header": (head(b"A: b", b" c"), 400),
    "a NUL": (head(b"A: b\0c"), 400),
    "bare line feeds": (b"GET / HTTP/1.1\nHost: h\n\n", 400),
    "a raw byte in the URL": (head(line=b"GET /caf\xe9 HTTP/1.1"), 400),
    "a method in lower case": (head(line=b"get / HTTP/1.1"), 400),
    "no version": (head(line=b"GET /"), 400),
    "version 2": (head(line=b"GET / HTTP/2.0"), 400),
    "another protocol": (head(line=b"OPTIONS / RTSP/1.0"), 400),
    "a TLS handshake": (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", 400),
    "another expectation": (head(b"Expect: 200-ok"), 417),
    "a long request line": (head(line=b"GET /" + b"a" * 4081 + b" HTTP/1.1"), 414),
    "a long header": (head(b"A: " + b"a" * 8190), 431),
    "101 headers": (head(*[b"A: a"] * 100), 431),
}


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse_it_and_read_nothing_after_it(ours, theirs, name):
    data, status = REFUSED[name]
    assert [found for found, _ in answers(ours, data + LAST)] == [status]
    assert not accepted(answers(theirs, data + LAST))


@pytest.mark.parametrize(
    "data",
    [
        head(line=b"GET /" + b"a" * 4080 + b" HTTP/1.1"),
        head(b"A: " + b"a" * 8185),
        head(*[b"A: " + b"a" * 8000] * 99),
        b"\r\n" + head(),
        head(line=b"OPTIONS * HTTP/1.1"),
        head(line=b"GET / HTTP/1.0"),
        head(b"Connection: close"),
        CHUNKED + b"1;signature=%b\r\na\r\n" % (b"f" * 64) * 1000 + b"0\r\n\r\n",
    ],
    ids=range(8),
)
def test_both_take_what_is_just_within_the_rules(ours, theirs, data):
    found = answers(ours, data + LAST)
    assert found == answers(theirs, data + LAST)
    assert found[0][0] == 200


@pytest.mark.parametrize("line", ["GET %s HTTP/1.1", "HEAD %s HTTP/1.1", "GET %s HTTP/1.0"])
@pytest.mark.parametrize(
    ("status", "headers", "pieces"),
    [
        ("200 OK", [], ["one", "", "two"]),
        ("200 OK", [], []),
        ("200 OK", [["Content-Length", "4"]], ["one", "two"]),
        ("200 OK", [["Transfer-Encoding", "gzip"], ["Connection", "upgrade"]], ["one"]),
        ("204 No Content", [["Content-Length", "3"]], ["one"]),
        ("304 Not Modified", [], ["one"]),
        ("200 OK", [], ["one", None]),
    ],
)
def test_answers_are_framed_alike(ours, theirs, line, status, headers, pieces):
    query = urlencode({"status": status, "headers": json.dumps(headers), "pieces": json.dumps(pieces)})
    data = head(b"Connection: keep-alive", line=(line % f"/answer?{query}").encode()) + LAST
    method = line.split()[0]
    assert answers(ours, data, first_method=method) == answers(theirs, data, first_method=method)


@pytest.mark.parametrize(
    "fields",
    [
        {"headers": json.dumps([["A", "b\r\nSet-Cookie: c"]])},
        {"headers": json.dumps([["A\r\nSet-Cookie", "c"]])},
        {"status": "200 OK\r\nSet-Cookie: c"},
        {"pieces": "[null]"},
    ],
)
def test_a_faulty_application_gets_a_plain_500(ours, theirs, fields):
    for server in (ours, theirs):
        received = exchange(server, head(line=f"GET /answer?{urlencode(fields)} HTTP/1.1".encode()) + LAST)
        assert (received[9:12], received.count(b"HTTP/1."), b"Cookie" in received) == (b"500", 1, False)


def test_an_answer_that_is_shorter_than_it_says_is_not_followed_by_another(ours):
    query = urlencode({"headers": '[["Content-Length", "9"]]', "pieces": '["one"]'})
    assert answers(ours, head(line=f"GET /answer?{query} HTTP/1.1".encode()) + LAST) == [("cut", b"one")]
