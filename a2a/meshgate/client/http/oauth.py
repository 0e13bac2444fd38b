"""OAuth 2 client credentials (RFC 6749 §4.4), as an auth object of requests."""

import threading
import time
from typing import Any

import requests

from meshgate.client.http import urls
from meshgate.client.http.connections import Connections, current_deadline, explain, root_cause
from meshgate.client.http.request import redacted
from meshgate.errors import RemoteError, RemoteTimeout, SetupError
from meshgate.wire.text import quoted

try:
    from authlib.integrations.requests_client import OAuth2Session, OAuthError
except ImportError:
    raise SetupError("OAuth client credentials need the extra `auth`: meshgate[auth].") from None

RENEW_EARLY_SECONDS = 30


class ClientCredentials(requests.auth.AuthBase):
    """For `RemoteAgent(auth=…)`. It gets a token, and another when that expires or is refused.

    The secret goes to `token_url` alone. Safe to share between threads.
    """

    def __init__(
        self, token_url: str, client_id: str, client_secret: str, *, scope: str = "", audience: str = ""
    ) -> None:
        self._url = urls.checked(token_url)
        self._where, self._secret = f"The token endpoint {urls.shown(self._url)}", client_secret
        self._extra: dict[str, Any] = {"audience": audience} if audience else {}
        self._session = OAuth2Session(client_id, client_secret, scope=scope or None)
        self._session.trust_env = False  # no ~/.netrc, and no proxy for loopback
        self._connections = Connections()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, self._connections)
        self._lock = threading.Lock()
        self._header, self._renew_at = "", 0.0

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._authorization()
        request.register_hook("response", self._renew_if_refused)  # type: ignore[no-untyped-call]
        return request

    def _authorization(self, refused: object = None) -> str:
        """One call fetches the token. The others wait for it, each no longer than its own deadline."""
        if not self._lock.acquire(timeout=current_deadline().socket_timeout()):
            raise self._timeout()
        try:
            if self._header == refused or time.monotonic() >= self._renew_at:
                token = self._fetch()
                life = (
                    token["expires_at"] - time.time()
                    if type(token.get("expires_at")) is int
                    else float("inf")
                )
                self._header = f"Bearer {token['access_token']}"
                self._renew_at = time.monotonic() + max(life - RENEW_EARLY_SECONDS, life / 2)
            return self._header
        finally:
            self._lock.release()

    def _renew_if_refused(self, response: requests.Response, **options: Any) -> requests.Response:
        if response.status_code != 401:
            return response
        response.close()
        request = response.request.copy()
        request.headers["Authorization"] = self._authorization(refused=request.headers["Authorization"])
        if hasattr(request.body, "seek"):
            request.body.seek(0)  # type: ignore[union-attr]
        return response.connection.send(request, **options)

    def _fetch(self) -> dict[str, Any]:
        where = self._where
        try:
            token = self._request_token()
        except OAuthError as error:
            said = redacted(f"{error.error}: {error.description or ''}".rstrip(": "), [self._secret])
            text = f"{where} refused, saying {quoted(said, 200)}. Check the client's id, secret and scope."
            raise RemoteError(text, "unauthorized") from None
        except requests.HTTPError:  # Authlib raises it for a 5xx
            raise RemoteError(f"{where} is failing or restarting. Try again later.", "unavailable") from None
        except (ValueError, TypeError):
            token = {}
        except OSError as error:
            if isinstance(root_cause(error), TimeoutError):
                raise self._timeout() from None
            cause, text = explain(root_cause(error), urls.shown(self._url))
            raise RemoteError(f"No OAuth token could be had. {text}", cause) from None
        if not (type(value := token.get("access_token")) is str and value.isascii() and value.isprintable()):
            raise RemoteError(f"{where} gave no access token. Check its URL.", "token")
        return token

    def _timeout(self) -> RemoteTimeout:
        return RemoteTimeout(f"{self._where} did not answer within the call's timeout.", "timeout")

    def _request_token(self) -> dict[str, Any]:
        """Servers must take the secret by HTTP Basic (§2.3.1), but many take it only in the form."""
        proxies = self._connections.proxies_for(urls.origin_of(self._url))
        options: dict[str, Any] = {
            "grant_type": "client_credentials",
            "proxies": proxies,
            "allow_redirects": False,
            "timeout": current_deadline().connect_timeout(),
        }
        try:
            return self._session.fetch_token(self._url, **options, **self._extra)
        except OAuthError:
            in_form = self._session.client_auth("client_secret_post")
            return self._session.fetch_token(self._url, auth=in_form, **options, **self._extra)
