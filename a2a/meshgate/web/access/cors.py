"""Cross-origin requests from the pages in `cors_origins`. See "CORS protocol" in the Fetch standard.

It lets such a page read the answers, and grants nothing else: the page still needs a token or a public agent.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication

from meshgate.web.origins import Environ

_OPERATORS_OWN = ("/panel/", "/a2a/api/", "/metrics/", "/v1/worker/")
_EXPOSED = (
    "A2A-Extensions, X-A2A-Extensions, Retry-After, WWW-Authenticate, ETag, Content-Disposition, "
    "Content-Range, Mcp-Session-Id, X-Should-Retry"
)


class Cors:
    """A WSGI middleware that answers preflights, and marks the answers that a listed page may read."""

    def __init__(self, app: WSGIApplication, origins: Collection[str]) -> None:
        self._app, self._origins = app, {as_sent(origin) for origin in origins}

    def __call__(self, environ: Environ, start: StartResponse) -> Iterable[bytes]:
        page, added = environ.get("HTTP_ORIGIN"), [("Vary", "Origin")]
        listed = page in self._origins or "*" in self._origins
        if page and listed and not f"{environ['PATH_INFO']}/".startswith(_OPERATORS_OWN):
            added.append(("Access-Control-Allow-Origin", page if page in self._origins else "*"))
            if environ["REQUEST_METHOD"] == "OPTIONS" and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in environ:
                start("204 No Content", added + _preflight(environ))
                return []
            added.append(("Access-Control-Expose-Headers", _EXPOSED))

        def start_marked(
            status: str, headers: list[tuple[str, str]], *rest: Any
        ) -> Callable[[bytes], object]:
            return start(status, headers + added, *rest)

        return self._app(environ, start_marked)


def _preflight(environ: Environ) -> list[tuple[str, str]]:
    return [
        ("Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE"),
        ("Access-Control-Allow-Headers", environ.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS", "")),
        ("Access-Control-Max-Age", "600"),
    ]


def as_sent(origin: str) -> str:
    """A browser writes an origin in lower case, with no default port and no slash at its end."""
    origin = origin.lower().rstrip("/")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
