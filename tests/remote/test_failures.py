"""Remotes that are down, slow, endless, huge or not A2A; and what is repeated."""

import gzip
import socket
import ssl
import subprocess
import time

import pytest

from meshgate import RemoteAgent
from meshgate.client.http.hub_api import HubApi
from meshgate.client.http.request import MAX_ANSWER_BYTES
from meshgate.errors import OutcomeUnknown, RemoteError, RemoteTimeout, Unavailable
from tests.remote.fake import (
    CARD,
    DONE,
    WORKING,
    Fake,
    chunk,
    endless,
    error,
    hang_up,
    http,
    result,
    silence,
    stream,
    task,
)
from tests.support.hubs import need

SEND = "SendStreamingMessage"


def failure_of(call, *arguments, **options):
    with pytest.raises(RemoteError) as caught:
        call(*arguments, **options)
    return caught.value


def test_connection_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failure = failure_of(RemoteAgent(f"http://127.0.0.1:{closed.getsockname()[1]}").send, "hi")
    assert (type(failure), failure.cause) == (RemoteError, "refused")
    assert "Connection refused" in str(failure)


def test_a_send_that_never_left_is_repeated(fake, remote, monkeypatch):
    fake.on(SEND, stream(WORKING, chunk("ok"), DONE))
    assert remote.card
    remote.close()
    resolve, misses = socket.getaddrinfo, [None] * 5

    def resolver(*arguments):
        if misses and arguments[1] == fake.server_port:
            misses.pop()
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    failure = failure_of(remote.send, "hi")
    assert (type(failure), failure.cause, "DNS" in str(failure), len(misses)) == (RemoteError, "dns", True, 2)
    assert remote.send("hi").text == "ok"
    assert len(fake.seen[SEND]) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_tls(tmp_path, fake, monkeypatch, variable):
    pem = tmp_path / "both.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    make += " -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [need("openssl"), *make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with Fake(tls=context) as secure:
        secure.on(SEND, stream(WORKING, chunk("ok"), DONE), silence)
        failure = failure_of(RemoteAgent(secure.url).send, "hi")
        assert (failure.cause, "certificate verify failed" in str(failure)) == ("tls", True)
        monkeypatch.setenv(variable, str(pem))
        assert HubApi(secure.url).get(CARD)
        trusting = RemoteAgent(secure.url)
        assert trusting.send("hi").text == "ok"
        assert failure_of(trusting.send, "hi", timeout=0.3).cause == "timeout"


def use_proxy(monkeypatch, variable, proxy):
    """Every name then resolves to loopback."""
    monkeypatch.setenv(variable, proxy.url)
    monkeypatch.setenv("no_proxy", "")
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))


def test_the_environments_proxy_is_used_except_for_loopback(fake, other, monkeypatch):
    use_proxy(monkeypatch, "http_proxy", other)
    named = f"http://agent.test:{fake.server_port}"
    other.on(named + CARD, http(200, fake.card() | {"name": "proxied"}))
    assert (RemoteAgent(named).card.name, RemoteAgent(fake.url).card.name) == ("proxied", "fake")


def test_a_send_whose_tunnel_a_proxy_refused_never_left_and_is_repeated(fake, other, monkeypatch):
    use_proxy(monkeypatch, "https_proxy", other)
    named = f"agent.test:{fake.server_port}"
    other.on(named, http(503))
    failure = failure_of(RemoteAgent(fake.url, endpoint=f"https://{named}/rpc").send, "hi")
    assert (type(failure), failure.cause, len(other.seen[named])) == (RemoteError, "unreachable", 3)


@pytest.mark.parametrize(
    "answer",
    [
        silence,
        endless(b"HTTP/1.1 200 OK\r\nX: ", b"x", 0.02),
        endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n", 0.02),
        endless(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n", b" ", 0.02),
        endless(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"0", 0.02),
        stream(then=endless(b"", b": alive\n\n", 0.02)),
    ],
    ids=["silent", "header", "continue", "body", "chunk-size", "comments"],
)
def test_dripping_cannot_stretch_the_deadline(fake, remote, answer):
    fake.on(SEND, answer)
    assert remote.card
    with pytest.raises(RemoteTimeout, match=r"timeout of 2 s.*outcome is unknown"):
        remote.send("hi", timeout=2)  # time enough for the request to arrive
    assert len(fake.seen[SEND]) == 1


@pytest.mark.parametrize(
    "answer",
    [
        endless(b"HTTP/1.1 200 OK\r\n\r\n", b" " * 65536),
        stream(then=endless(b"data: ", b"x" * 65536)),
        http(200, gzip.compress(bytes(MAX_ANSWER_BYTES // 100)) * 101, Content_Encoding="gzip"),
    ],
    ids=["body", "event", "gzip"],
)
def test_a_huge_answer(fake, remote, answer):
    fake.on(SEND, answer)
    assert failure_of(remote.send, "hi").cause == "too_large"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (http(200, b"<html>"), "protocol"),
        (http(200, {"hello": "world"}), "protocol"),
        (result({"task": {"id": 3}}), "protocol"),
        (result(None), "protocol"),
        (http(200, {"error": "text"}), "protocol"),
        (stream(then=endless(b"data: \xff\n\n", b"", 1)), "protocol"),
        (http(301, Location="/elsewhere"), "redirect"),
        (http(401, {"error": {"code": -32000, "message": "who?"}}), "unauthorized"),
        (http(404, b"<html>"), "not_found"),
        (http(413), "too_large"),
        (http(503), "unavailable"),
        (error(-32602), "invalid_params"),
        (stream({"error": {"code": -32005, "message": "no"}}), "content_type_not_supported"),
    ],
)
def test_a_refused_or_garbled_send_is_not_repeated(fake, remote, answer, cause):
    fake.on(SEND, answer)
    failure = failure_of(remote.send, "hi")
    assert (type(failure), failure.cause, len(fake.seen[SEND])) == (RemoteError, cause, 1)


@pytest.mark.parametrize("answer", [hang_up, http(502), http(504), stream(), endless(b"SSH-2.0\r\n", b"", 1)])
def test_a_send_that_may_have_run_is_not_repeated(fake, remote, answer):
    fake.on(SEND, answer)
    with pytest.raises(OutcomeUnknown, match="outcome is unknown"):
        remote.send("hi")
    assert len(fake.seen[SEND]) == 1


def test_a_send_turned_away_with_429_is_repeated_after_the_wait_asked_for(fake, remote):
    fake.on(SEND, http(429, Retry_After=1), http(429, Retry_After="soon"), stream(WORKING, chunk("ok"), DONE))
    started = time.monotonic()
    assert remote.send("hi").text == "ok"
    assert time.monotonic() - started >= 1
    assert len({seen.params["message"]["messageId"] for seen in fake.seen[SEND]}) == 1


def test_a_hub_that_asks_to_wait_is_waited_for_across_its_restart(fake, remote, monkeypatch):
    monkeypatch.setattr("meshgate.client.http.request.LONGEST_BACKOFF", 0.01)
    waits = [http(503, Retry_After=0), http(429)] * 4
    fake.on(SEND, *waits, stream(WORKING, chunk("ok"), DONE))
    assert remote.send("hi").text == "ok"
    fake.on("GetTask", http(503, Retry_After=0), *[hang_up] * 4, result(task(text="back")))
    assert remote.get("t1").text == "back"
    fake.on("/a", *waits, http(200, b"taken"))
    assert HubApi(fake.url).post("/a", {}) == b"taken"


def test_waiting_ends_with_the_timeout_and_the_refusal(fake, remote):
    fake.on(SEND, http(429, {"error": {"message": "the queue is full"}}))
    failure = failure_of(remote.send, "hi", timeout=1.5)
    assert failure.cause in ("rate_limited", "timeout") and len(fake.seen[SEND]) > 1
    fake.on("/a", http(503, {"error": {"code": "unavailable", "message": "busy"}}, Retry_After=60))
    with pytest.raises(Unavailable, match="busy"):
        HubApi(fake.url).post("/a", {})


def test_a_wait_longer_than_the_timeout_is_not_begun(fake, remote):
    fake.on(SEND, http(429, Retry_After=3600))
    assert (failure_of(remote.send, "hi").cause, len(fake.seen[SEND])) == ("rate_limited", 1)


def test_reads_are_repeated_twice(fake, remote):
    fake.on("GetTask", hang_up, http(503), result(task(text="ok")), http(502))
    assert remote.get("t1").text == "ok"
    assert (failure_of(remote.get, "t1").cause, len(fake.seen["GetTask"])) == ("unavailable", 6)


def test_a_remotes_words_stay_text(fake, remote):
    fake.on("GetTask", error(-32603, "\x1b[2J\n" + "x" * 10_000))
    text = str(failure_of(remote.get, "t1"))
    assert text.isprintable()
    assert len(text) < 600


def test_bad_arguments_say_what_is_taken(remote):
    with pytest.raises(TypeError, match=r"no taskId=.*task_id"):
        remote.send("hi", taskId="t1")
    with pytest.raises(TypeError, match="data="):
        remote.send({"a": 1})
    with pytest.raises(ValueError, match="above zero"):
        remote.send("hi", timeout=0)
    with pytest.raises(ValueError, match="task's id"):
        remote.cancel("")
    with pytest.raises(ValueError, match=r"HTTP\+JSON 1\.0"):
        RemoteAgent(remote.url, binding="rest")
