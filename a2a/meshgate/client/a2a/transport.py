"""HTTP to a remote agent: where its token may go, which redirects are followed, and what is retried."""

import contextlib
import time
from typing import Any

import urllib3

from meshgate.client.a2a import failures
from meshgate.client.http import urls
from meshgate.client.http.connections import Connections, HttpCall
from meshgate.client.http.request import Deadline, Request
from meshgate.errors import RemoteError

MAX_REDIRECTS = 5
RETRY_PAUSES = (0.1, 0.4)


class RemoteAnswer(HttpCall):
    """A remote agent's response. Unless it `is_stream`, its `body` has been read."""

    def __init__(self, connections: Connections, request: Request, deadline: Deadline, advice: str) -> None:
        super().__init__(connections, request, deadline)
        self._token_advice = advice
        media_type = self.headers.get("Content-Type", "").lower()
        self.is_stream = self.status == 200 and media_type.startswith("text/event-stream")
        self.body = b"" if self.is_stream else self.read()

    def refusal(self, error: Any = None) -> RemoteError:
        return failures.refusal(self.request, self.status, error, self._token_advice)


class Transport:
    """Safe to share between threads. The token goes only to the origin of `url`, and follows no redirect."""

    def __init__(self, url: str, token: str | None) -> None:
        self._token = (token or "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise RemoteError(
                "The token holds a line break or a character outside ASCII. Copy it again.", "token"
            )
        self._origin = urls.origin_of(url)
        self._connections = Connections()

    def close(self) -> None:
        self._connections.close()

    def request(self, request: Request, deadline: Deadline) -> RemoteAnswer:
        """A request that changes something is repeated only if it never left, or was refused with 429."""
        for pause in RETRY_PAUSES:
            try:
                answer = self._follow(request, deadline)
            except RemoteError as error:
                harmless = type(error) is RemoteError and error.cause in failures.TRANSIENT
                if not harmless or pause >= deadline.left():
                    raise
            else:
                pause = max(pause, _retry_after(answer))
                transient = answer.status == 429 or (request.only_reads and answer.status >= 500)
                if not transient or pause >= deadline.left():
                    return answer
            time.sleep(pause)
        return self._follow(request, deadline)

    def _follow(self, request: Request, deadline: Deadline) -> RemoteAnswer:
        answer = self._send(request, deadline)
        for _ in range(MAX_REDIRECTS):
            kept_verb = (307, 308) if request.verb == "POST" else (301, 302, 303, 307, 308)
            if answer.status not in kept_verb or "Location" not in answer.headers:
                break
            request = request._replace(url=urls.checked(answer.headers["Location"], request.url))
            answer = self._send(request, deadline, redirected=True)
        if 300 <= answer.status < 400:
            text = f"{urls.shown(request.url)} answered HTTP {answer.status}, which cannot be followed."
            raise RemoteError(f"{text} Use the agent's final URL, in its card too.", "redirect")
        return answer

    def _send(self, request: Request, deadline: Deadline, redirected: bool = False) -> RemoteAnswer:
        advice = ""
        if not self._token:
            advice = "It needs a token, and none was given."
        elif redirected:
            advice = "The token is never sent across a redirect. Use this URL directly, in the card too."
        elif urls.origin_of(request.url) != self._origin:
            advice = f"The token is sent only to {self._origin}. Use a card on the agent's own origin."
        else:
            request = request._replace(headers=request.headers | {"Authorization": f"Bearer {self._token}"})
        return RemoteAnswer(self._connections, request, deadline, advice)


def _retry_after(answer: RemoteAnswer) -> float:
    if "Retry-After" in answer.headers:
        with contextlib.suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            return urllib3.Retry().parse_retry_after(answer.headers["Retry-After"])
    return 0
