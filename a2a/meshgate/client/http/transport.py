"""HTTP to a remote agent: where its token may go, what is worth a retry, and how much is read."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import Any

import requests
import urllib3
from requests.structures import CaseInsensitiveDict

from meshgate import __version__
from meshgate.client.a2a import urls
from meshgate.client.a2a.request import Deadline, Request
from meshgate.client.http import failures
from meshgate.client.http.adapter import DeadlineAdapter, Exchange, current_exchange
from meshgate.errors import RemoteError

MAX_REDIRECTS = 5
MAX_IDLE_CONNECTIONS = 128
RETRY_PAUSES = (0.1, 0.4)
_READ_BYTES = 64 << 10
_LINGER = 0.05  # how long the end of a finished stream is waited for, to keep its connection
_NETWORK_ERRORS = (OSError, urllib3.exceptions.HTTPError)


class Answer:
    """A response. Unless it `is_stream`, its `body` has been read."""

    def __init__(
        self, request: Request, response: requests.Response, exchange: Exchange, advice: str
    ) -> None:
        self.request, self.status, self.headers = request, response.status_code, response.headers
        self._response, self._exchange, self._token_advice = response, exchange, advice
        media_type = self.headers.get("Content-Type", "").lower()
        self.is_stream = self.status == 200 and media_type.startswith("text/event-stream")
        self.body = b"" if self.is_stream else b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        total = 0
        try:
            while chunk := self._response.raw.read1(_READ_BYTES, decode_content=True):
                total += len(chunk)
                if total > self.request.limit:
                    raise self._too_large()
                yield chunk
        except _NETWORK_ERRORS as error:
            raise _network_failure(error, self.request, self._exchange) from error
        finally:
            self.close()

    def refusal(self, error: Any = None) -> RemoteError:
        may_have_run = not self.request.only_reads
        return failures.refusal(
            self.request.url, self.status, error, token_advice=self._token_advice, may_have_run=may_have_run
        )

    def finish(self, chunks: Iterator[bytes]) -> None:
        """Reads on to the stream's end if that comes at once, so that its connection can be used again."""
        self._exchange.deadline = Deadline(_LINGER)
        with contextlib.suppress(RemoteError):
            for _ in chunks:
                pass

    def close(self) -> None:
        self._response.close()

    def _too_large(self) -> RemoteError:
        where, limit = urls.shown(self.request.url), self.request.limit >> 20
        return RemoteError(
            f"The answer of {where} is too large: over {limit} MiB. Ask it for less.", "too_large"
        )


class Transport:
    """Safe to share between threads. The token goes only to the origin of `url`, and follows no redirect."""

    def __init__(self, url: str, token: str | None) -> None:
        self._token = (token or "").strip()
        if not re.fullmatch(r"[ -~]*", self._token):
            raise RemoteError(
                "The token holds a line break or a character outside ASCII. Copy it again.", "token"
            )
        self._origin = urls.origin_of(url)
        self._adapter = DeadlineAdapter(pool_maxsize=MAX_IDLE_CONNECTIONS)
        self._settings: dict[urls.Origin, dict[str, Any]] = {}

    def close(self) -> None:
        self._adapter.close()

    def request(self, request: Request, deadline: Deadline) -> Answer:
        """A request that changes something is repeated only if it never left, or was turned away with 429."""
        for pause in RETRY_PAUSES:
            try:
                answer = self._follow(request, deadline)
            except RemoteError as error:
                harmless = type(error) is RemoteError and error.cause in failures.PASSING
                if not harmless or pause >= deadline.left():
                    raise
            else:
                pause = max(pause, _retry_after(answer))
                passing = answer.status == 429 or (request.only_reads and answer.status >= 500)
                if not passing or pause >= deadline.left():
                    return answer
            time.sleep(pause)
        return self._follow(request, deadline)

    def _follow(self, request: Request, deadline: Deadline) -> Answer:
        answer = self._send(request, deadline, self._why_no_token(request.url))
        for _ in range(MAX_REDIRECTS):
            kept_verb = (307, 308) if request.verb == "POST" else (301, 302, 303, 307, 308)
            if answer.status not in kept_verb or "Location" not in answer.headers:
                break
            request = request._replace(url=urls.checked(answer.headers["Location"], request.url))
            answer = self._send(request, deadline, self._why_no_token(request.url, redirected=True))
        if 300 <= answer.status < 400:
            text = f"{urls.shown(request.url)} answered HTTP {answer.status}, which cannot be followed."
            raise RemoteError(f"{text} Use the agent's final URL, in its card too.", "redirect")
        return answer

    def _why_no_token(self, url: str, redirected: bool = False) -> str:
        if not self._token:
            return "It needs a token, and none was given."
        if redirected:
            return "The token is never sent across a redirect. Use this URL directly, in the card too."
        if urls.origin_of(url) != self._origin:
            return f"The token is sent only to {self._origin}. Use a card on the agent's own origin."
        return ""

    def _send(self, request: Request, deadline: Deadline, why_no_token: str) -> Answer:
        prepared = requests.PreparedRequest()
        prepared.method, prepared.url, prepared.body = request.verb, request.url, request.body
        prepared.headers = CaseInsensitiveDict(request.headers, **{"User-Agent": f"meshgate/{__version__}"})
        if request.body is not None:
            prepared.headers["Content-Length"] = str(len(request.body))
        if not why_no_token:
            prepared.headers["Authorization"] = f"Bearer {self._token}"
        exchange = Exchange(deadline)
        current_exchange.set(exchange)
        try:
            timeout = deadline.socket_timeout()
            response = self._adapter.send(prepared, timeout=timeout, **self._settings_for(request.url))
        except _NETWORK_ERRORS as error:
            raise _network_failure(error, request, exchange) from error
        return Answer(request, response, exchange, why_no_token)

    def _settings_for(self, url: str) -> dict[str, Any]:
        """The environment's proxy and certificates, read once: that costs more than a request."""
        origin = urls.origin_of(url)
        if not (settings := self._settings.get(origin)):
            settings = dict(requests.Session().merge_environment_settings(url, {}, True, None, None))
            if urls.is_loopback(origin.host):
                settings["proxies"] = {}
            self._settings[origin] = settings
        return settings


def _network_failure(error: Exception, request: Request, exchange: Exchange) -> RemoteError:
    may_have_run = exchange.sent and not request.only_reads
    return failures.network(error, request.url, exchange.deadline.seconds, may_have_run=may_have_run)


def _retry_after(answer: Answer) -> float:
    if "Retry-After" in answer.headers:
        with contextlib.suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            return urllib3.Retry().parse_retry_after(answer.headers["Retry-After"])
    return 0
