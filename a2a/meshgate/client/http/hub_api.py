"""Finds a hub and its token, and makes requests of it."""

import itertools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

import msgspec
from requests.utils import requote_uri

from meshgate import errors
from meshgate.client.http.connections import Connections, HttpCall, explain
from meshgate.client.http.request import NO_LIMIT, Deadline, Request
from meshgate.errors import BadRequest, HubUnreachable, MeshgateError, Refused, RemoteError, Timeout, TooLarge
from meshgate.home import Home
from meshgate.wire.json import encode
from meshgate.wire.text import quoted

if TYPE_CHECKING:
    from meshgate.ws.link import Link

ANSWER_SECONDS = 30.0
MAX_ANSWER_BYTES = 256 << 20

_JSON = {"Content-Type": "application/json"}
_SCHEMES = {"http": "http", "ws": "http", "https": "https", "wss": "https"}
_BY_STATUS = {
    kind.status: kind
    for kind in (errors.Unauthorized, errors.Forbidden, errors.NotFound, errors.Conflict, TooLarge)
}


class HubApi:
    """The hub at `url`, else at MESHGATE_HUB, else the one that runs in `home`. Safe to share.

    The token is `token`, else MESHGATE_TOKEN, else the home's admin token, which goes to nobody but
    the hub that holds the home at that moment. Nothing is looked up before the first request.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, home: str | os.PathLike[str] | None = None
    ) -> None:
        url = url or os.environ.get("MESHGATE_HUB")
        self.home = Home(home)
        self.given_url = _base_url(url) if url else None
        self._token = (token or os.environ.get("MESHGATE_TOKEN", "")).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise BadRequest("The token has characters that no token has. Copy it again.")
        self._of_home = not url  # once true, nothing is sent to whoever takes that hub's port
        self._connections = Connections()

    @property
    def url(self) -> str:
        return self.given_url or self.locate()[0]

    def locate(self) -> tuple[str, str | None]:
        """Where the hub is now, and the token that it may be sent."""
        if self.given_url and self._token:
            return self.given_url, self._token
        running = self.home.running_hub()
        if running and self.given_url in (None, running["url"]):
            self._of_home = True
            return running["url"], self._token or self.home.admin_token()
        if self.given_url and not self._of_home:
            return self.given_url, None
        raise HubUnreachable(
            f"No hub is running in {self.home.path}. "
            "Start one with `meshgate serve`, or give another's address with --hub or MESHGATE_HUB."
        )

    def get(self, path: str, **params: object) -> bytes:
        """Parameters that are None are left out."""
        with self._open(path + _query(params), None, ANSWER_SECONDS, MAX_ANSWER_BYTES) as call:
            return call.read()

    def post(self, path: str, body: object, timeout: float = ANSWER_SECONDS) -> bytes:
        """`body` is anything that msgspec encodes."""
        with self._open(path, encode(body), timeout, MAX_ANSWER_BYTES) as call:
            return call.read()

    def upload(self, path: str, content: bytes | Path, media_type: str, **params: object) -> bytes:
        """Posts raw bytes, or a file a piece at a time."""
        headers = {"Content-Type": media_type}
        with self._open(path + _query(params), content, ANSWER_SECONDS, MAX_ANSWER_BYTES, headers) as call:
            return call.read()

    def stream(
        self, path: str, timeout: float = ANSWER_SECONDS, **params: object
    ) -> AbstractContextManager[HttpCall]:
        """A GET whose answer is not yet read. `timeout` is the longest silence."""
        return self._open(path + _query(params), None, timeout, NO_LIMIT)

    def post_stream(
        self, path: str, body: object, headers: dict[str, str], timeout: float = ANSWER_SECONDS
    ) -> AbstractContextManager[HttpCall]:
        """A POST whose answer is not yet read."""
        return self._open(path, encode(body), timeout, NO_LIMIT, _JSON | headers)

    def dial(self, path: str, *, max_frame: int, **options: Any) -> "Link":
        """Opens a WebSocket. The options are those of `dial.dial`."""
        from meshgate.ws import dial

        url, token = self.locate()
        try:
            return dial.dial(url + path, token=token, max_frame=max_frame, **options)
        except dial.HandshakeRefused as refusal:
            raise _failure(url, refusal.status, refusal.body) from None
        except OSError as error:
            raise HubUnreachable(f"Cannot reach the hub. {explain(error, url)[1]}") from None

    def close(self) -> None:
        """Closes the idle connections. A later request opens another."""
        self._connections.close()

    @contextmanager
    def _open(
        self,
        path: str,
        body: bytes | Path | None,
        timeout: float,
        limit: int,
        given: dict[str, str] = _JSON,
    ) -> Iterator[HttpCall]:
        """A hub that stored nothing and asks us to wait is waited for, up to `timeout`."""
        deadline = Deadline(timeout, per_read=True)
        try:
            for attempt in itertools.count():
                url, token = self.locate()
                verb, headers = ("GET", {}) if body is None else ("POST", dict(given))
                headers |= {"Authorization": f"Bearer {token}"} if token else {}
                request = Request(verb, url + requote_uri(path), headers, body, limit=limit)
                with closing(HttpCall(self._connections, request, deadline)) as call:
                    if call.status < 300:
                        yield call
                        return
                    failure, wait = _failure(url, call.status, call.read()), call.retry_after()
                if wait is None or path == "/readyz" or not deadline.back_off(attempt, wait):
                    break
        except RemoteError as error:
            if kind := {"timeout": Timeout, "too_large": TooLarge}.get(error.cause):
                raise kind(str(error)) from None
            raise HubUnreachable(f"Cannot reach the hub. {error}") from None
        raise failure  # out here, since the hub may be passing on a RemoteError of its own


class Problem(msgspec.Struct):
    """An error in a hub's answer."""

    code: str | int = ""
    message: str = ""


class _Failure(Problem):
    error: Problem | str = ""


def _query(params: dict[str, object]) -> str:
    query = urlencode({name: value for name, value in params.items() if value is not None}, doseq=True)
    return query and f"?{query}"


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        plain = not (parts.query or parts.fragment or parts.username or parts.port == 0)
        if parts.scheme in _SCHEMES and (parts.hostname or "").encode("idna") and plain:
            return f"{_SCHEMES[parts.scheme]}://{parts.netloc}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise BadRequest(f"A hub's address looks like http://127.0.0.1:43123, not {quoted(url)}.")


def _failure(url: str, status: int, body: bytes) -> MeshgateError:
    try:
        failure = msgspec.json.decode(body, type=_Failure)
    except (msgspec.DecodeError, UnicodeDecodeError):
        failure = _Failure()
    said = failure.error
    problem = Problem(failure.code, said or failure.message) if isinstance(said, str) else said
    if problem.message:
        error = errors.from_code(str(problem.code), problem.message)
        return _BY_STATUS.get(status, Refused)(problem.message) if type(error) is Refused else error
    cure = "Redirects are not followed: give the final address." if status < 400 else "Is that a hub?"
    return _BY_STATUS.get(status, HubUnreachable)(f"{url} answered with HTTP {status}. {cure}")
