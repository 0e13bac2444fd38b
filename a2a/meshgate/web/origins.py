"""Where a request comes from, and whether that alone earns it trust."""

import functools
import re
import socket
from typing import Any
from urllib.parse import urlsplit

from meshgate.gateway.access.principal import Origin
from meshgate.networks import Address, address_of, networks, within
from meshgate.settings import Settings
from meshgate.web.access.socket_owner import SocketOwners

Environ = dict[str, Any]

_FORWARDING = tuple(
    f"HTTP_{name}"
    for name in (
        "X_FORWARDED_FOR",
        "X_FORWARDED_PROTO",
        "X_FORWARDED_HOST",
        "X_FORWARDED_PREFIX",
        "X_REAL_IP",
        "FORWARDED",
        "VIA",
    )
)
_READ = (
    "REMOTE_ADDR",
    "wsgi.url_scheme",
    "SERVER_NAME",
    "SERVER_PORT",
    "HTTP_HOST",
    "HTTP_ORIGIN",
    *_FORWARDING,
)
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]{1,5})?")
_ANOTHER_USER = (
    "it comes from loopback, but from another user than the hub's, as a proxy's requests do "
    "(to trust everyone on this machine, add 127.0.0.1 and ::1 to trusted_networks)"
)
_PREFIX = re.compile(r"(/[A-Za-z0-9._~-]+)*")


class Origins:
    """Finds the `Origin` of each request."""

    def __init__(self, settings: Settings) -> None:
        self._base_url = settings.base_url
        self._public = urlsplit(settings.base_url)
        self._trusted = networks(settings.trusted_networks)
        self._proxies = networks(settings.trusted_proxies)
        self._control = networks(settings.control_networks)
        machine = socket.gethostname().lower()
        self._names = {"localhost", machine, machine.partition(".")[0], self._public.hostname}
        self._judge = functools.lru_cache(1024)(self._judged)
        self._owners = SocketOwners()

    def of(self, environ: Environ) -> Origin:
        origin, by_loopback = self._judge(*map(environ.get, _READ))
        if by_loopback and self._owners.is_another_users(environ):
            return origin._replace(address="", distrust=_ANOTHER_USER)
        return origin

    def _judged(
        self,
        peer: str,
        scheme: str,
        server: str,
        port: str,
        host: str | None,
        page: str | None,
        *forwarding: str | None,
    ) -> tuple[Origin, bool]:
        """The origin, and whether it is trusted only for being on loopback."""
        address = address_of(peer)
        proxied = any(value is not None for value in forwarding)
        prefix = ""
        if proxied and within(address, self._proxies):
            hops, proto, forwarded_host, forwarded_prefix, real_ip = (value or "" for value in forwarding[:5])
            address = self._client(hops or real_ip)
            scheme = "https" if proto.partition(",")[0].strip().lower() == "https" else "http"
            host = forwarded_host.partition(",")[0].strip() or host
            prefix = forwarded_prefix.rstrip("/") if _PREFIX.fullmatch(forwarded_prefix.rstrip("/")) else ""
        elif proxied:
            address = None
        named = _HOST.fullmatch((host or "").lower())
        authority = named[0] if named else f"[{server}]:{port}" if ":" in server else f"{server}:{port}"
        own_pages = (f"{scheme}://{authority}", f"{self._public.scheme}://{self._public.netloc}".lower())
        foreign = page is not None and page.lower() not in own_pages
        name = (named["v6"] or named["name"]) if named else "" if host else server
        distrust = "it comes from a page of another site" if foreign else self._distrust(address, name)
        own_host = name in self._names or name == server or _is_loopback(name)
        origin = Origin(
            str(address or peer),
            str(address) if address and not (address.is_loopback and distrust) else "",  # it may be a proxy's
            distrust,
            address is not None and (address.is_loopback or within(address, self._control)),
            foreign,
            self._base_url or f"{scheme}://{authority}{prefix}",
            not proxied and own_host and authority.endswith(f":{port}"),
        )
        return origin, not distrust and not within(address, self._trusted)

    def _client(self, hops: str) -> Address | None:
        """The nearest hop that is not one of our proxies. Those further off could have been made up."""
        address = None
        for hop in reversed(hops.split(",")):
            address = address_of(hop.strip())
            if not within(address, self._proxies):
                break
        return address

    def _distrust(self, address: Address | None, host: str) -> str:
        if address is None:
            return "it came through a proxy that is not in trusted_proxies, or that sent no X-Forwarded-For"
        if address.is_loopback and not _is_loopback(host):
            return "it comes from loopback with a Host that is not a loopback one"
        if host not in self._names and address_of(host) is None:
            return "its Host is not an address, this machine's name or base_url's"
        if within(address, self._trusted):
            return ""
        if not address.is_loopback:
            return f"{address} is not in trusted_networks"
        return (
            "base_url is public, so loopback may be a proxy"
            if not _is_loopback(self._public.hostname or "localhost")
            else ""
        )


def _is_loopback(host: str) -> bool:
    address = address_of(host)
    return host == "localhost" or bool(address and address.is_loopback)


def bearer(environ: Environ) -> str:
    scheme, _, secret = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    return str(secret.strip()) if scheme.lower() == "bearer" else ""
