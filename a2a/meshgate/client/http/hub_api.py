"""Finds a hub and its token, and makes requests of it."""

import io
import os
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ReadTimeoutError

from meshgate import errors
from meshgate.client.a2a.urls import is_loopback
from meshgate.client.http.failures import causes
from meshgate.errors import BadRequest, HubUnreachable, MeshgateError, Refused, Timeout, TooLarge
from meshgate.home import Home
from meshgate.wire.json import encode
from meshgate.wire.text import quoted

if TYPE_CHECKING:
    from meshgate.ws.link import Link

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 30.0
MAX_ANSWER_BYTES = 256 << 20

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
        self._of_home = not url
        self._session = _Session()
        host = urlsplit(self.given_url or "").hostname
        self._session.trust_env = bool(host and not is_loopback(host))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=256))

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
        return self._request("GET", path, ANSWER_SECONDS, params=params)

    def post(self, path: str, body: object, timeout: float = ANSWER_SECONDS) -> bytes:
        """`body` is anything that msgspec encodes."""
        headers = {"Content-Type": "application/json"}
        data = io.BytesIO(encode(body))  # as bytes, all of it would have to leave within CONNECT_SECONDS
        return self._request("POST", path, timeout, data=data, headers=headers)

    def stream(self, path: str, timeout: float = ANSWER_SECONDS) -> AbstractContextManager[requests.Response]:
        """A GET whose answer is not yet read. `timeout` is the longest silence."""
        return self._open("GET", path, timeout)

    def dial(self, path: str, *, max_frame: int, **options: Any) -> "Link":
        """Opens a WebSocket. The options are those of `dial.dial`."""
        from meshgate.ws import dial

        url, token = self.locate()
        try:
            return dial.dial(url + path, token=token, max_frame=max_frame, **options)
        except dial.HandshakeRefused as refusal:
            raise _failure(url, refusal.status, refusal.body) from None
        except OSError as error:
            raise _unreachable(url, error) from None

    def close(self) -> None:
        """Closes the idle connections. A later request opens another."""
        self._session.close()

    def _request(self, method: str, path: str, timeout: float, **options: Any) -> bytes:
        with self._open(method, path, timeout, **options) as response:
            return _read(response)

    @contextmanager
    def _open(self, method: str, path: str, timeout: float, **options: Any) -> Iterator[requests.Response]:
        url, token = self.locate()
        try:
            with self._session.request(
                method,
                url + path,
                auth=_Bearer(token),
                timeout=(min(timeout, CONNECT_SECONDS), timeout),
                verify=_authorities() if url.startswith("https") else True,
                stream=True,
                **options,
            ) as response:
                if response.status_code >= 300:
                    raise _failure(url, response.status_code, _read(response))
                yield response
        except requests.RequestException as error:
            if any(isinstance(one, ReadTimeoutError) for one in causes(error)):
                raise Timeout(f"The hub at {url} did not answer within {timeout:g} s.") from None
            raise _unreachable(url, error) from None


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """With `allow_redirects=False`, requests would still read all of a redirect and parse its target."""


class _Bearer(requests.auth.AuthBase):
    """Given even with no token, or requests would fall back on ~/.netrc."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class _Problem(msgspec.Struct):
    code: str = ""
    message: str = ""


class _Failure(_Problem):
    error: _Problem | str = ""


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        plain = not (parts.query or parts.fragment or parts.username or parts.port == 0)
        if parts.scheme in _SCHEMES and (parts.hostname or "").encode("idna") and plain:
            return f"{_SCHEMES[parts.scheme]}://{parts.netloc}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise BadRequest(f"A hub's address looks like http://127.0.0.1:43123, not {quoted(url)}.")


def _authorities() -> str | bool:
    """What the WebSocket trusts too: the system's certificates, or those in SSL_CERT_FILE."""
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or True


def _read(response: requests.Response) -> bytes:
    body = bytearray()
    for piece in response.iter_content(256 << 10):
        body += piece
        if len(body) > MAX_ANSWER_BYTES:
            raise TooLarge(f"The hub's answer is over {MAX_ANSWER_BYTES:,} bytes. Ask for less.")
    return bytes(body)


def _unreachable(url: str, error: BaseException) -> HubUnreachable:
    *_, error = causes(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        reason, cure = error.verify_message, "To trust a private authority, name its file in SSL_CERT_FILE."
    else:
        reason, cure = getattr(error, "strerror", None) or str(error), "Check the address, and that it runs."
    return HubUnreachable(f"Cannot reach the hub at {url}: {reason}. {cure}")


def _failure(url: str, status: int, body: bytes) -> MeshgateError:
    try:
        failure = msgspec.json.decode(body, type=_Failure)
    except (msgspec.DecodeError, UnicodeDecodeError):
        failure = _Failure()
    said = failure.error
    problem = _Problem(failure.code, said or failure.message) if isinstance(said, str) else said
    if problem.message:
        error = errors.from_code(problem.code, problem.message)
        return _BY_STATUS.get(status, Refused)(problem.message) if type(error) is Refused else error
    cure = "Redirects are not followed: give the final address." if status < 400 else "Is that a hub?"
    return _BY_STATUS.get(status, HubUnreachable)(f"{url} answered with HTTP {status}. {cure}")
