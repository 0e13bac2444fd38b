"""The HTTP client that drives every server. It shares their cores, so it does as little as it can."""

import contextlib
import itertools
import selectors
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import urlsplit

import httptools
import msgspec

from benchmarks import answers
from benchmarks.answers import WrongAnswer
from benchmarks.report import Sample

PATIENCE_SECONDS = 60.0

Job = Callable[[], tuple[bytes, Callable[[bytes], object]]]
"""Gives the next request, and the check of its answer."""


class Connection:
    """One keep-alive socket. `pieces` is the body so far, with the time at which each came."""

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        self.socket = socket.create_connection((address.hostname, address.port or 80), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = httptools.HttpResponseParser(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def send(self, request: bytes) -> Self:
        self.pieces: list[tuple[float, bytes]] = []
        self.done = False
        self.began = time.monotonic()
        self.socket.sendall(request)
        return self

    def read(self) -> bool:
        """Reads once, and says whether the answer is whole."""
        data = self.socket.recv(65536)
        if not data:
            raise WrongAnswer("the server closed the connection")
        self._parser.feed_data(data)
        return self.done

    def finish(self, seconds: float = PATIENCE_SECONDS) -> bytes:
        while not self.done:
            self.socket.settimeout(max(self.began + seconds - time.monotonic(), 1e-6))
            self.read()
        return self.body()

    def first_event(self) -> answers.Event:
        while not (found := next(answers.events(self.pieces), None)):
            if self.done:
                raise WrongAnswer(f"there is no event in {self.body()[:300]!r}")
            self.read()
        return found[1]

    def body(self) -> bytes:
        body = b"".join([piece for _, piece in self.pieces])
        if (status := self._parser.get_status_code()) != 200:
            raise WrongAnswer(f"HTTP {status}: {body[:300]!r}")
        return body

    def on_body(self, piece: bytes) -> None:
        self.pieces.append((time.monotonic(), piece))

    def on_message_complete(self) -> None:
        self.done = True


def request(url: str, body: bytes = b"", headers: Mapping[str, str] | None = None) -> bytes:
    """A POST of JSON; with no body, a GET."""
    return _head(url, "POST" if body else "GET", headers) + b"%d\r\n\r\n%b" % (len(body), body)


def rpc(method: str, params: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def saying(text: str, message_id: str = "", **fields: str) -> dict[str, Any]:
    key = message_id or uuid.uuid4().hex
    return {"message": {"messageId": key, "role": "ROLE_USER", "parts": [{"text": text}], **fields}}


def call(url: str, method: str, params: object) -> Connection:
    """Makes the request on a connection of its own, and leaves the answer to be read."""
    return Connection(url).send(request(url, rpc(method, params)))


def echo(url: str) -> Job:
    """`SendMessage`, each with its own id and text."""
    blank = "?" * 32
    template = request(url, rpc("SendMessage", saying(blank, blank)))
    keys = map(f"{uuid.uuid4().hex[:20]}{{:012}}".format, itertools.count())

    def job() -> tuple[bytes, Callable[[bytes], object]]:
        key = next(keys)
        filled = template.replace(blank.encode(), key.encode())
        return filled, lambda body: answers.check_echo(answers.task_in(body), key)

    return job


def hammer(
    jobs: Mapping[str, Job],
    connections: int,
    seconds: float,
    count: int = 2**62,
    kind: type[Connection] = Connection,
) -> Sample:
    """Answers a second, with one request in flight on each connection. They are shared among the URLs."""
    latencies: list[float] = []
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:
        lanes = [
            (stack.enter_context(kind(url)), job)
            for url, job in itertools.islice(itertools.cycle(jobs.items()), connections)
        ]
        checks = {}
        began = time.monotonic()

        def send(connection: Connection, job: Job) -> None:
            data, checks[connection] = job()
            connection.send(data)

        for lane in lanes:
            selector.register(lane[0].socket, selectors.EVENT_READ, lane)
            send(*lane)
        for connection, job in _answered(selector):
            now = time.monotonic()
            latencies.append(now - connection.began)
            checks[connection](connection.body())
            if now - began < seconds and len(latencies) + connections <= count:
                send(connection, job)
            else:
                selector.unregister(connection.socket)
        return Sample.rate(len(latencies), time.monotonic() - began, latencies)


def echoes(urls: Sequence[str], connections: int, seconds: float, count: int = 2**62) -> Sample:
    return hammer({url: echo(url) for url in urls}, connections, seconds, count)


def delays(connection: Connection, count: int) -> Sample:
    """Of the chunks in the stream of a `ticks` task, but for those that came before the stream did."""
    task = connection.first_event().task
    connection.finish()
    found = [at - float(tick) for at, text in answers.chunks(connection.pieces) for tick in text.split()]
    answers.expect(task and len(task.text.split()) + len(found), count, "the number of chunks")
    return Sample.latency(found)


def _answered(selector: selectors.BaseSelector) -> Iterator[tuple[Connection, Job]]:
    while selector.get_map():
        ready = selector.select(PATIENCE_SECONDS)
        if not ready:
            raise WrongAnswer(f"none came within {PATIENCE_SECONDS:g} s")
        yield from (key.data for key, _ in ready if key.data[0].read())


def _head(url: str, method: str, headers: Mapping[str, str] | None) -> bytes:
    address = urlsplit(url)
    fields = {"Host": address.netloc, "Content-Type": "application/json", "A2A-Version": "1.0"}
    lines = [f"{name}: {value}\r\n" for name, value in {**fields, **(headers or {})}.items()]
    return (
        f"{method} {url.partition(address.netloc)[2]} HTTP/1.1\r\n{''.join(lines)}Content-Length: ".encode()
    )
