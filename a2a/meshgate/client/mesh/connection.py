"""Keeps one socket to the hub claimed, for as long as it is wanted."""

import logging
import random
import threading
import time
from typing import TYPE_CHECKING

import msgspec

from meshgate import errors
from meshgate.client.http.hub_api import HubApi
from meshgate.client.http.request import CONNECT_SECONDS
from meshgate.client.mesh.reactor import reactor
from meshgate.errors import HubUnreachable, MeshgateError, NameInUse, NotConnected, Unavailable
from meshgate.wire.json import encode
from meshgate.wire.mesh import MAX_FRAME_BYTES, Claimed, Error, Hello, HubFrame
from meshgate.ws.link import Link, LinkClosed

if TYPE_CHECKING:
    from meshgate.client.mesh.presence import Dispatcher

MAX_RECONNECT_SECONDS = 10.0
GRACE_SECONDS = 30.0  # after a drop: for the hub to let go of our dead socket, and for peers to come back
MAX_BACKLOG_BYTES = 128 << 20  # all that the outbox may resend at once, with room to spare

log = logging.getLogger("meshgate.client")
_decode: msgspec.json.Decoder[list[HubFrame] | HubFrame] = msgspec.json.Decoder(list[HubFrame] | HubFrame)


class HubSocket:
    """A member's socket. It reconnects with backoff, and tells `listener` all that happens."""

    def __init__(self, api: HubApi, hello: Hello, listener: "Dispatcher", reconnect_seconds: float) -> None:
        self._api, self._hello, self._listener = api, hello, listener
        self._first_pause = reconnect_seconds
        self._closing = threading.Event()
        self._link: Link | None = None
        self._early: list[HubFrame] = []  # the frames that came with `claimed`
        self._thread = threading.Thread(target=self._run, name=f"meshgate-{hello.name}", daemon=True)

    def start(self, *, wait: bool) -> None:
        """With `wait`, the first claim is made here, and its failure is raised."""
        deadline = time.monotonic() + CONNECT_SECONDS
        while wait and not self._link:
            try:
                self._claim()
            except (Unavailable, errors.RateLimited):
                if time.monotonic() > deadline:
                    raise
                time.sleep(self._first_pause)
        self._thread.start()

    def close(self, timeout: float) -> None:
        self._closing.set()
        if link := self._link:
            link.close()
            self._thread.join(timeout)

    def _run(self) -> None:
        reason: MeshgateError = NotConnected("The connection broke down. The traceback is on standard error.")
        try:
            pause = 0.0
            while True:
                self._serve(self._link or self._reconnect(pause))
                pause = self._first_pause
        except MeshgateError as error:
            reason = error
        finally:
            self._listener.stopped(reason)

    def _serve(self, link: Link) -> None:
        received = self._listener.received
        with link:
            if self._closing.is_set():
                link.close()
            received(link, self._early)
            try:
                reactor.serve(link, lambda: received(link, _decoded(link.receive(0))))
            except LinkClosed as closed:
                self._listener.dropped(HubUnreachable(f"The connection to the hub ended: {closed}."))
        self._link = None

    def _reconnect(self, pause: float) -> Link:
        first_refusal = None
        while not self._closing.wait(pause * random.uniform(0.75, 1)):
            pause = max(self._first_pause, min(pause * 2, MAX_RECONNECT_SECONDS))
            try:
                return self._claim()
            except NameInUse as error:
                first_refusal = first_refusal or time.monotonic()
                if time.monotonic() - first_refusal > GRACE_SECONDS:
                    raise
                self._listener.dropped(error)
            except (errors.MeshError, errors.Unauthorized, errors.Forbidden):
                raise
            except MeshgateError as error:
                self._listener.dropped(error)
        raise NotConnected("This membership was closed. Join again.")

    def _claim(self) -> Link:
        link = self._api.dial("/v1/connect", max_frame=MAX_FRAME_BYTES, max_backlog=MAX_BACKLOG_BYTES)
        try:
            link.send(encode(self._hello))
            claimed, self._early = _answer(link)
        except BaseException:
            with link:
                raise
        link.batch = "batch" in (claimed.features or ())
        self._link = link
        self._listener.connected(link, claimed)
        return link


def _answer(link: Link) -> tuple[Claimed, list[HubFrame]]:
    try:
        frames = _decoded(link.receive(CONNECT_SECONDS))
    except LinkClosed as closed:
        raise HubUnreachable(f"The hub hung up before it answered: {closed}.") from None
    match frames:
        case [Claimed() as claimed, *rest]:
            return claimed, rest
        case [Error(code=code, message=message), *_]:
            raise errors.from_code(code, message)
    raise HubUnreachable("The server took the WebSocket, and did not answer as a hub. Check the address.")


def _decoded(texts: list[str | bytes]) -> list[HubFrame]:
    frames: list[HubFrame] = []
    for text in texts:
        try:
            found = _decode.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            log.warning("Skipped a frame from the hub that is not protocol 3: %r", error)
            continue
        if isinstance(found, list):
            frames += found
        else:
            frames.append(found)
    return frames
