"""What requests and urllib3 raise and do by themselves, as a caller of the hub sees it."""

import socket

import pytest

from meshgate import RemoteAgent, errors
from meshgate.client.http.hub_api import HubApi
from tests.remote.fake import CARD, Fake, endless, http


@pytest.fixture
def fake():
    with Fake() as server:
        yield server


def test_the_cause_is_never_an_error_that_the_caller_is_handling(fake):
    fake.on(CARD, endless(b"HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\n", b"", 1))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        try:
            raise TimeoutError("unrelated")
        except TimeoutError:
            with pytest.raises(errors.HubUnreachable, match="refused"):
                HubApi(f"http://127.0.0.1:{closed.getsockname()[1]}").get("/a")
            with pytest.raises(errors.RemoteError, match="does not speak HTTP"):
                RemoteAgent(fake.url).send("hi")


def test_silence_within_an_answer_is_a_timeout(fake):
    fake.on("/a", endless(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", b"", 1))
    with pytest.raises(errors.Timeout):
        HubApi(fake.url).post("/a", {}, timeout=0.3)


def test_a_redirect_is_read_like_any_other_answer(fake, monkeypatch):
    monkeypatch.setattr("meshgate.client.http.hub_api.MAX_ANSWER_BYTES", 1000)
    fake.on("/bad", http(302, Location="http://["))
    fake.on("/long", endless(b"HTTP/1.1 302 Found\r\nLocation: /a\r\n\r\n" + bytes(1 << 20), b"", 1))
    with pytest.raises(errors.HubUnreachable, match="Redirects are not followed"):
        HubApi(fake.url).get("/bad")
    with pytest.raises(errors.TooLarge):
        HubApi(fake.url).get("/long")


def test_a_body_is_written_in_pieces_since_the_timeout_is_for_each_write(fake, monkeypatch):
    sizes, send = [], socket.socket.sendall
    monkeypatch.setattr(socket.socket, "sendall", lambda to, data: sizes.append(len(data)) or send(to, data))
    fake.on("/a", http())
    HubApi(fake.url).post("/a", {"text": "x" * (1 << 20)})
    assert len(fake.seen["/a"][0].params["text"]) == 1 << 20
    assert max(sizes) <= 64 << 10
