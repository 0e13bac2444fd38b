"""Slow peers, endless ones and large bodies, under our worker class and under `-k gevent`."""

import contextlib
import hashlib
import http.client
import json
import select
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from tests.server.conftest import OURS
from tests.server.echo import MIB
from tests.server.test_side_by_side import CHUNKED, LAST, accepted, answers, head
from tests.support.hubs import until


@pytest.fixture
def servers(ours, theirs, ours_with_tls):
    return [ours, theirs, ours_with_tls]


def state(server):
    [body] = accepted(answers(server, LAST.replace(b"/last", b"/state")))
    return json.loads(body)


def drip(server, opening, drop):
    """Sends a drop ten times a second, for up to 20 s. Gives what it had been told when it was cut off."""
    told = b""
    with server.connect() as sock, contextlib.suppress(ConnectionError):
        sock.sendall(opening)
        sock.settimeout(0.1)
        for _ in range(200):
            with contextlib.suppress(TimeoutError):
                if not (data := sock.recv(4096)):
                    return told
                told += data
            sock.sendall(drop)
        raise AssertionError(f"still connected after {opening!r}")
    return told


def test_a_peer_that_drips_or_is_silent_is_cut_off(servers):
    drips = {
        (b"", b""): b"",
        (b"GET / HTTP/1.1\r\nA: ", b"a"): b"",
        (head(), b""): b"200",
        (head(b"Content-Length: 1000"), b"a"): b"400",
        (CHUNKED, b"1\r\na\r\n"): b"400",
        (head(b"Content-Length: 1000", line=b"POST /unread HTTP/1.1"), b"a"): b"200",
    }
    with ThreadPoolExecutor(len(drips) * len(servers)) as pool:
        told = [[pool.submit(drip, server, *how) for how in drips] for server in servers]
    assert [[one.result()[9:12] for one in row] for row in told] == [list(drips.values())] * len(servers)


def test_the_pauses_between_requests_do_not_add_up_to_an_idle_connection(ours):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", ours.port)) as connection:
        for _ in range(15):  # longer in all than --keep-alive
            connection.request("GET", "/")
            with connection.getresponse() as answer:
                assert (answer.status, answer.will_close) == (200, False)
                answer.read()
            time.sleep(0.2)


def test_a_tls_peer_that_drips_its_handshake_or_a_record_is_cut_off(ours_with_tls):
    def bare():
        return socket.create_connection(("127.0.0.1", ours_with_tls.port))

    def beneath_tls():
        return socket.socket(fileno=ours_with_tls.connect().detach())

    handshake, data = b"\x16\x03\x01\x20\x00", b"\x17\x03\x03\x20\x00"  # each begins a record of 8 KiB
    drips = [(bare, b"", b""), (bare, handshake, b"\x01"), (beneath_tls, data, b"a"), (bare, head(), b"")]
    with ThreadPoolExecutor(len(drips)) as pool:
        list(pool.map(lambda how: drip(SimpleNamespace(connect=how[0]), *how[1:]), drips))
    assert state(ours_with_tls) and "Traceback" not in ours_with_tls.log.read_text()


def test_a_peer_that_stops_reading_is_cut_off(servers):
    name = uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        for server in servers:
            request = head(line=f"GET /large?mib=999&name={name} HTTP/1.1".encode())
            stack.enter_context(server.connect()).sendall(request)
        until(lambda: all(name in state(server)["abandoned"] for server in servers))


@pytest.mark.parametrize("opening", [b"GET /", b"GET / HTTP/1.1\r\nA: ", CHUNKED + b"1;", b"\r\n"])
def test_an_endless_line_is_refused_before_it_ends(ours, opening):
    with ours.connect() as sock:
        sock.sendall(opening + (b"\r\n" if opening == b"\r\n" else b"a") * 100_000)
        assert sock.recv(12)[9:] in (b"400", b"414", b"431")


def test_a_body_is_asked_for_only_if_it_is_wanted(ours):
    expect = (b"Content-Length: 2", b"Expect: 100-continue")
    with ours.connect() as sock:
        sock.sendall(head(*expect))
        assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(b"ab")
        assert b'"size": 2' in sock.recv(1000)
        sock.sendall(head(*expect, line=b"POST /unread HTTP/1.1"))
        answer = sock.recv(1000)
        assert (answer[9:12], b"Connection: close" in answer, sock.recv(1)) == (b"200", True, b"")


def test_a_peer_that_is_still_sending_gets_to_read_its_refusal(ours):
    with ours.connect() as sock:
        sock.sendall(head(b"Content-Length: 1", b"Content-Length: 2") + MIB * 8)
        assert select.select([sock], [], [], 10)[0]
        assert sock.recv(12)[9:] == b"400"


@pytest.mark.parametrize("chunked", [False, True])
def test_large_bodies_pass_both_ways_in_flat_memory(servers, chunked):
    mib = 48
    whole = hashlib.md5(MIB * mib).hexdigest()
    for server in servers:
        process = psutil.Process(state(server)["pid"])
        before = peak(process)
        connection = http.client.HTTPConnection("127.0.0.1")
        connection.sock = server.connect()
        with contextlib.closing(connection):
            length = {} if chunked else {"Content-Length": str(mib << 20)}
            connection.request("POST", "/", iter([MIB] * mib), length)
            assert json.load(connection.getresponse())["md5"] == whole
            connection.request("GET", f"/large?mib={mib}")
            assert hashlib.md5(connection.getresponse().read()).hexdigest() == whole
        assert peak(process) - before < 16 << 20


def peak(process):
    """The most memory that it has had, where the system keeps that."""
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
    return process.memory_info().rss


def test_gunicorns_access_log_has_each_answer(ours):
    answers(ours, head(b"User-Agent: me", line=b"GET /unread?logged HTTP/1.1"))
    until(lambda: '"GET /unread?logged HTTP/1.1" 200 2 "-" "me"' in ours.log.read_text())


def test_a_setting_that_only_gunicorns_own_loop_knows_is_still_heeded(start_gunicorn):
    server = start_gunicorn(OURS, "guarded", "--proxy-protocol", "v1")
    [body] = accepted(answers(server, b"PROXY TCP4 192.0.2.7 192.0.2.1 1000 80\r\n" + LAST))
    assert json.loads(body)["REMOTE_ADDR"] == "192.0.2.7"
