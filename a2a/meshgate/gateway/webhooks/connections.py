"""Posts to webhooks, over connections that stay open for as long as anything is being sent to their host."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit
from weakref import WeakValueDictionary

import gevent
from gevent.lock import Semaphore

from meshgate.storage.rows import Hook

if TYPE_CHECKING:
    import urllib3

PER_PATH = 16  # posts at once
PER_HOST = 256  # far more, so that a path which hangs does not hold up the others
# A connection is kept only once the answer's body has been read. A slow or long one is not worth that.
BODY_SECONDS, BODY_BYTES = 0.005, 65536
UNKEPT_SECONDS = 1.0  # after keeping one went badly, each post has its own connection for this long


class Host:
    """The connections to one webhook host, and the bounds on posts to it."""

    def __init__(self, url: SplitResult) -> None:
        self._turns = Semaphore(PER_HOST)
        self._paths: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()
        self.users = 0
        self._url = url
        self._has_kept, self._keeps_from = False, 0.0
        self._pools: dict[str, urllib3.HTTPConnectionPool] = {}

    @contextmanager
    def turn(self, url: str) -> Iterator[None]:
        """Waits until it may post there."""
        path = self._paths.setdefault(urlsplit(url).path, Semaphore(PER_PATH))
        with path, self._turns:
            yield

    def post(self, address: str, hook: Hook, body: bytes) -> int:
        """Returns the status. `address` is one that was checked for this webhook."""
        import urllib3

        if self._has_kept:
            with suppress(urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError):
                return self._post(address, hook, body)
            self._stop_keeping()  # it may have closed a kept connection just as that was used
        return self._post(address, hook, body)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()

    def _post(self, address: str, hook: Hook, body: bytes) -> int:
        url = urlsplit(hook.url)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        headers = {"Host": url.netloc} | _headers(hook)
        answer = self._pool(address).urlopen(
            "POST", target, body, headers, retries=False, redirect=False, preload_content=False
        )
        if time.monotonic() >= self._keeps_from:
            if _drained(answer):
                self._has_kept = True
            else:
                self._stop_keeping()
        answer.close()
        answer.release_conn()
        return answer.status

    def _stop_keeping(self) -> None:
        self._has_kept, self._keeps_from = False, time.monotonic() + UNKEPT_SECONDS
        self.close()

    def _pool(self, address: str) -> "urllib3.HTTPConnectionPool":
        """Dials that address, while TLS still verifies the name."""
        import urllib3

        if address not in self._pools:
            url = self._url
            self._pools[address] = (
                urllib3.HTTPSConnectionPool(
                    address, url.port or 443, maxsize=PER_HOST, server_hostname=url.hostname
                )
                if url.scheme == "https"
                else urllib3.HTTPConnectionPool(address, url.port or 80, maxsize=PER_HOST)
            )
        return self._pools[address]


class Hosts:
    """The hosts that something is being sent to just now."""

    def __init__(self) -> None:
        self._in_use: dict[tuple[str, str], Host] = {}

    @contextmanager
    def using(self, url: str) -> Iterator[Host]:
        parts = urlsplit(url)
        key = parts.scheme, parts.netloc
        host = self._in_use.setdefault(key, Host(parts))
        host.users += 1
        try:
            yield host
        finally:
            host.users -= 1
            if not host.users:
                self._in_use.pop(key).close()


def _drained(answer: "urllib3.BaseHTTPResponse") -> bool:
    """At the end of the body, the connection goes back to its pool."""
    import urllib3

    with gevent.Timeout(BODY_SECONDS, False), suppress(urllib3.exceptions.HTTPError):
        return len(answer.read(BODY_BYTES, decode_content=False)) < BODY_BYTES
    return False


def _headers(hook: Hook) -> dict[str, str]:
    headers = {"Content-Type": "application/a2a+json" if hook.version == "1.0" else "application/json"}
    if hook.token:
        headers["X-A2A-Notification-Token"] = hook.token
    if hook.credentials:
        headers["Authorization"] = f"{hook.scheme or 'Bearer'} {hook.credentials}"
    return headers
