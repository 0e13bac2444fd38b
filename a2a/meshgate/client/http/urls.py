"""Checks, joins and compares URLs."""

import functools
import ipaddress
from urllib.parse import urljoin, urlsplit

from meshgate.errors import RemoteError
from meshgate.wire.text import quoted


def checked(url: str, base: str = "") -> str:
    """An absolute HTTP URL in ASCII, with no fragment. It may be given relative to `base`."""
    import requests
    from urllib3.util import parse_url

    request = requests.PreparedRequest()
    try:
        request.prepare_url(urljoin(base, url.strip()), None)
        parts = parse_url(request.url or "")
        (urlsplit(parts.url).hostname or "").encode("idna")  # as the resolver will
    except ValueError:
        parts = parse_url("")
    if parts.auth or (not parts.scheme and "@" in url):
        raise RemoteError("The URL holds a user name or a password. Give the secret as the token.", "url")
    if parts.scheme not in ("http", "https"):
        raise RemoteError(f"{quoted(shown(url))} is not a URL that starts with http:// or https://.", "url")
    return parts._replace(fragment=None).url


@functools.lru_cache(maxsize=256)
def origin_of(url: str) -> str:
    """The scheme, host and port, written in one way so that two can be compared."""
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if "[" in parts.netloc else parts.hostname
    return f"{parts.scheme}://{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def below(url: str, path: str, query: str = "") -> str:
    """`url` with more path, and more query."""
    base, _, given = url.partition("?")
    query = "&".join(filter(None, (given, query)))
    return base.rstrip("/") + path + (query and f"?{query}")


def shown(url: str) -> str:
    """For an error's text. The query is left out, since it may hold a key."""
    return url.partition("?")[0][:200]


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
