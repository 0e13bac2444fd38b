"""A tool call that is under way. It runs in a greenlet of its own, while its request sends what it says."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from hashlib import blake2b
from typing import Any

import gevent
import msgspec
from gevent.event import AsyncResult, Event

from meshgate.errors import Canceled, Refused, TooLarge
from meshgate.gateway.access.principal import Principal
from meshgate.storage import notices
from meshgate.storage.store import Store
from meshgate.web.a2a.endpoints import STREAM_HEADERS, as_refusal
from meshgate.web.direct.endpoint import KEEP_ALIVE, Answer, json_answer
from meshgate.web.direct.hangups import HangupWatch
from meshgate.web.mcp.greenlets import ReusedGreenlets
from meshgate.web.mcp.rpc import McpMessage, error_response
from meshgate.web.origins import Environ
from meshgate.wire.json import encode
from meshgate.wire.mcp import Json
from meshgate.wire.text import new_id

QUIET_SECONDS = 15.0  # after which the answer becomes a stream, which proxies and clients keep open
ELICITATION_SECONDS = 600.0
MAX_RELAYED_BYTES = 1 << 20
_MAX_UNSENT = 1000  # notifications; a reader that lags further misses the oldest

_greenlets = ReusedGreenlets()


class Relay:
    """Before 2026, a client cancels a call or answers its question in another POST, to any hub."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listeners: dict[str, Callable[[Json], object]] = {}
        store.listen(notices.Relayed, self._heard)

    @contextmanager
    def listening(self, key: str, listener: Callable[[Json], object]) -> Iterator[None]:
        """The listener must not block."""
        self._listeners[key] = listener
        try:
            yield
        finally:
            if self._listeners.get(key) is listener:
                del self._listeners[key]

    def send(self, key: str, message: Json) -> None:
        if listener := self._listeners.get(key):
            listener(message)
        elif len(body := encode(message)) > MAX_RELAYED_BYTES:
            raise TooLarge(f"An answer may have {MAX_RELAYED_BYTES:,} bytes. Send less.")
        else:
            self._store.write(lambda tx: tx.notify(notices.Relayed(key, msgspec.Raw(body))))

    def _heard(self, notice: notices.Relayed) -> None:
        if listener := self._listeners.get(notice.key):
            listener(msgspec.json.decode(notice.body))


def relay_key(caller: Principal, session: str, kind: str, message_id: Any) -> str:
    """It holds who the caller is, so that knowing another's session is not enough to reach their call."""
    who = caller.owner or caller.digest or bool(caller.origin.distrust)
    return blake2b(encode((who, session, kind, message_id)), digest_size=16).hexdigest()


class OpenCall:
    """One `tools/call` request, with its progress, its questions and its cancellation."""

    def __init__(self, environ: Environ, caller: Principal, message: McpMessage, relay: Relay) -> None:
        self.environ, self.caller, self.message, self._relay = environ, caller, message, relay
        token = message.meta.get("progressToken")
        self._token = token if type(token) in (str, int) else None
        self.wants_progress = self._token is not None
        self.cancelled = self.hung_up = False
        self._stop: Callable[[], object] | None = None
        self._unsent: deque[bytes] = deque(maxlen=_MAX_UNSENT)
        self._news, self._steps = Event(), 0
        self._outcome: Json | Refused | None = None

    def answer(self, work: Callable[[], Json]) -> Answer:
        """JSON if the result is the first thing to say, and else a stream. An early error is raised."""
        _greenlets.start(partial(self._run, work))
        self._wait()
        if self._outcome is None or self._unsent:
            return "200 OK", [*STREAM_HEADERS], self._events()
        outcome, self._outcome = self._outcome, None
        if isinstance(outcome, Refused):
            raise outcome
        return json_answer(self.message.result(outcome))

    def on_cancel(self, stop: Callable[[], object]) -> None:
        """Says how to stop what the call is about to do. Raises if it has been cancelled already."""
        if self.cancelled:
            raise Canceled("The call was cancelled.")
        self._stop = stop

    def begin(self) -> None:
        """The work has been accepted. A client that follows its progress gets the stream's head now."""
        if self.wants_progress:
            self._news.set()

    def progress(self, text: str) -> None:
        self._steps += 1
        params = {"progressToken": self._token, "progress": self._steps, "message": text}
        self._send({"method": "notifications/progress", "params": params})

    def ask(self, request: Json) -> Json | None:
        """Sends a request to a client of 2025, and gives its result; or None, if none comes."""
        request_id = new_id()
        response: AsyncResult[Json] = AsyncResult()
        self.on_cancel(lambda: response.set({"result": {"action": "cancel"}}))
        with self._relay.listening(self._key("response", request_id), response.set):
            self._send({"id": request_id, **request})
            result = (response.wait(ELICITATION_SECONDS) or {}).get("result")
        return result if isinstance(result, dict) else None

    def _run(self, work: Callable[[], Json]) -> None:
        cancellation: AbstractContextManager[None] = nullcontext()
        if self.message.session:
            key = self._key("cancel", self.message.id)
            cancellation = self._relay.listening(key, lambda _: gevent.spawn(self._cancel))
        try:
            with cancellation:
                self._outcome = work()
        except Exception as error:
            self._outcome = as_refusal(error).with_traceback(None)
        self._stop = None
        self._news.set()

    def _events(self) -> Iterator[bytes]:
        try:
            while self._outcome is None or self._unsent:
                said = b"".join(self._unsent)
                self._unsent.clear()
                yield said or KEEP_ALIVE
                self._wait()
        except GeneratorExit:
            self._hang_up()
            raise
        if isinstance(self._outcome, Refused):
            yield _event(error_response(self.message.id, self._outcome))
        else:
            yield _event(self.message.result(self._outcome))

    def _wait(self) -> None:
        if self._outcome is None:
            quiet: Any = gevent.get_hub().loop.timer(QUIET_SECONDS)  # cheaper than a timeout on the wait
            with quiet, HangupWatch(self.environ, self._hang_up):
                quiet.start(self._news.set)
                self._news.wait()
        self._news.clear()

    def _send(self, fields: Json) -> None:
        self._unsent.append(_event(encode({"jsonrpc": "2.0", **fields})))
        self._news.set()

    def _hang_up(self) -> None:
        """Before 2026, a broken connection does not cancel."""
        self.hung_up = True
        if self.message.stateless:
            self._cancel()

    def _cancel(self) -> None:
        self.cancelled = True
        if stop := self._stop:
            self._stop = None
            stop()

    def _key(self, kind: str, message_id: Any) -> str:
        return relay_key(self.caller, self.message.session, kind, message_id)


def _event(body: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % body
