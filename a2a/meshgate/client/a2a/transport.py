"""HTTP to a remote agent: what is retried, and which redirects are followed."""

import itertools
from typing import Any

from meshgate.client.a2a import failures
from meshgate.client.a2a.credentials import RemoteCredentials, TokenPlace
from meshgate.client.a2a.parsing import Parser
from meshgate.client.http import urls
from meshgate.client.http.connections import Connections, HttpCall
from meshgate.client.http.request import Deadline, Request
from meshgate.errors import RemoteError
from meshgate.wire.text import quoted

MAX_REDIRECTS = 5
MAX_RETRIES = 2  # of a failure. A server that asks us to wait is waited for until the deadline.


class RemoteAnswer(HttpCall):
    """A remote agent's response. Unless it `is_stream`, its `body` has been read."""

    def __init__(
        self, transport: "Transport", request: Request, deadline: Deadline, place: TokenPlace | None
    ) -> None:
        """With no `place`, the request carries no secret."""
        self._credentials, self._withheld = transport.credentials, not place
        signed = self._credentials.signed(request, place) if place else request
        super().__init__(transport.connections, signed, deadline)
        media_type = self.headers.get("Content-Type", "").lower()
        self.is_stream = self.status == 200 and (
            request.download or media_type.startswith("text/event-stream")
        )
        self.body = b"" if self.is_stream else self.read()

    def refusal(self, error: Any = None) -> RemoteError:
        said = self._redacted(failures.words(error, self.body))
        return failures.refusal(
            self.request, self.status, error, said, self._credentials.advice(self._withheld)
        )

    def not_a2a(self, fault: str, body: bytes) -> RemoteError:
        sent = self._redacted(body[: failures.MAX_READ].decode(errors="replace"))
        return failures.not_a2a(self.request.url, f"{self._redacted(fault)} It sent {quoted(sent, 300)}.")

    def _redacted(self, text: str) -> str:
        return self._credentials.redacted(text, str(self._response.request.headers.get("Authorization", "")))


class Transport:
    """Makes the requests to one remote agent. Safe to share between threads."""

    def __init__(self, credentials: RemoteCredentials, parse: Parser) -> None:
        self.credentials, self.connections, self.parse = credentials, Connections(), parse

    def request(self, request: Request, deadline: Deadline) -> RemoteAnswer:
        """A request that changes something is repeated only if it never left, or was told to wait."""
        told_to_wait = False  # and if the server then goes away, it is restarting
        for attempt in itertools.count():
            may_retry = told_to_wait or attempt < MAX_RETRIES
            try:
                answer = self._authenticate(request, deadline)
            except RemoteError as error:
                harmless = type(error) is RemoteError and error.cause in failures.TRANSIENT
                if not (harmless and may_retry and deadline.back_off(attempt)):
                    raise
                continue
            wait = answer.retry_after()
            told_to_wait |= wait is not None
            worth_a_retry = wait is not None or (request.only_reads and answer.status >= 500 and may_retry)
            if not (worth_a_retry and deadline.back_off(attempt, wait or 0)):
                break
        return answer

    def _authenticate(self, request: Request, deadline: Deadline) -> RemoteAnswer:
        places = self.credentials.places
        for place in places:
            answer = self._follow(request, deadline, place)
            if answer.status != 401:
                if place != places[0]:
                    self.credentials.places = sorted(places, key=place.__ne__)
                break
        return answer

    def _follow(self, request: Request, deadline: Deadline, place: TokenPlace | None) -> RemoteAnswer:
        """Secrets go no further once a redirect has left the origins that they are for."""
        kept_verb = (307, 308) if request.verb == "POST" else (301, 302, 303, 307, 308)
        for _ in range(1 + MAX_REDIRECTS):
            place = place if urls.origin_of(request.url) in self.credentials.origins else None
            answer = RemoteAnswer(self, request, deadline, place)
            if answer.status not in kept_verb or "Location" not in answer.headers:
                break
            target = urls.checked(answer.headers["Location"], request.url)
            request = request._replace(url=self.credentials.without_token(target))
        if 300 <= answer.status < 400:
            text = f"{urls.shown(request.url)} answered HTTP {answer.status}, which cannot be followed."
            raise RemoteError(f"{text} Use the agent's final URL, in its card too.", "redirect")
        return answer
