"""Who is trusted, as a function of the request. The addresses here are only text."""

import socket

import pytest

from meshgate.settings import Settings
from meshgate.web.origins import Origins

LAN = {"trusted_networks": ["10.0.0.0/8", "fd00::/8"]}
PROXIED = LAN | {"trusted_proxies": ["127.0.0.1", "172.16.0.0/12"], "control_networks": ["10.1.0.0/16"]}
PUBLIC = {"base_url": "https://hub.example"}


def origin(settings, peer, host="127.0.0.1:80", **headers):
    environ = {
        "REMOTE_ADDR": peer,
        "wsgi.url_scheme": "http",
        "SERVER_NAME": "127.0.0.1",
        "SERVER_PORT": "80",
    }
    environ |= {f"HTTP_{name.upper()}": value for name, value in (headers | {"host": host}).items()}
    return Origins(Settings(**settings)).of(environ)


@pytest.mark.parametrize(
    ("settings", "peer", "host"),
    [
        *(({}, peer, "localhost") for peer in ("127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1")),
        *(({}, "127.0.0.1", host) for host in ("LOCALHOST:1", "[::1]:1", "127.0.0.2", None)),
        ({"base_url": "http://localhost:9"}, "127.0.0.1", "localhost"),
        (PUBLIC | {"trusted_networks": ["127.0.0.1"]}, "127.0.0.1", "localhost"),
        *((LAN, peer, "10.0.0.1") for peer in ("10.2.3.4", "::ffff:10.2.3.4", "fd00::2")),
        (LAN, "10.2.3.4", socket.gethostname()),
        (LAN | PUBLIC, "10.2.3.4", "hub.example:443"),
    ],
)
def test_these_are_trusted(settings, peer, host):
    assert origin(settings, peer, host).distrust == ""


@pytest.mark.parametrize(
    ("settings", "peer", "host", "why"),
    [
        ({}, "10.2.3.4", "10.0.0.1", "trusted_networks"),
        (LAN, "192.0.2.1", "localhost", "trusted_networks"),
        (PUBLIC, "127.0.0.1", "localhost", "base_url"),
        *(
            ({}, "127.0.0.1", host, "Host")
            for host in ("other.example", "10.0.0.1", "localhost.other.example", "localhost@x", "a b", "[")
        ),
        (LAN, "10.2.3.4", "other.example", "Host"),
        (PUBLIC | {"trusted_networks": ["127.0.0.1"]}, "127.0.0.1", "hub.example", "Host"),
    ],
)
def test_these_are_not_and_are_told_why(settings, peer, host, why):
    assert why in origin(settings, peer, host).distrust


@pytest.mark.parametrize(
    "page", ["http://other.example", "null", "http://127.0.0.1:81", "https://127.0.0.1:80", ""]
)
def test_a_foreign_origin_takes_trust_away(page):
    assert origin({}, "127.0.0.1", origin=page).distrust
    assert not origin({}, "127.0.0.1", origin="http://127.0.0.1:80").distrust


@pytest.mark.parametrize(
    "header", ["x_forwarded_for", "x_forwarded_host", "x_forwarded_proto", "x_real_ip", "forwarded", "via"]
)
def test_a_forwarding_header_from_elsewhere_takes_trust_away_and_is_not_believed(header):
    for peer in ("127.0.0.2", "10.1.0.1"):
        found = origin(PROXIED, peer, **{header: "127.0.0.1"})
        assert "trusted_proxies" in found.distrust
        assert (found.source, found.address, found.may_control) == (peer, "", False)
        assert found.base_url == "http://127.0.0.1:80"


@pytest.mark.parametrize(
    ("hops", "source", "trusted", "may_control"),
    [
        ("10.1.0.5", "10.1.0.5", True, True),
        ("10.2.0.5, 172.16.0.9", "10.2.0.5", True, False),
        ("192.0.2.1", "192.0.2.1", False, False),
        ("10.1.0.5, 192.0.2.1", "192.0.2.1", False, False),
        ("127.0.0.1,192.0.2.1,172.16.0.9", "192.0.2.1", False, False),
        ("10.1.0.5, unknown", "127.0.0.1", False, False),
        ("", "127.0.0.1", False, False),
    ],
)
def test_behind_a_trusted_proxy_the_nearest_other_hop_is_the_caller(hops, source, trusted, may_control):
    found = origin(PROXIED, "127.0.0.1", x_forwarded_for=hops)
    assert (found.source, not found.distrust, found.may_control) == (source, trusted, may_control)


def test_control_is_for_loopback_and_its_own_networks():
    assert [origin(PROXIED, peer).may_control for peer in ("::1", "10.1.0.5", "10.2.0.5")] == [
        True,
        True,
        False,
    ]


def test_loopback_is_not_the_callers_own_address_where_it_may_be_a_proxy():
    assert origin({}, "127.0.0.1").address == "127.0.0.1"
    assert origin(PUBLIC, "192.0.2.1").address == "192.0.2.1"
    assert origin(PUBLIC, "127.0.0.1").address == origin({}, "127.0.0.1", "other.example").address == ""


def test_the_public_url_is_the_setting_or_what_a_trusted_proxy_says():
    said = {"x_forwarded_proto": "https", "x_forwarded_host": "edge.example", "x_forwarded_prefix": "/ai/"}
    assert origin(PROXIED, "127.0.0.1", **said).base_url == "https://edge.example/ai"
    assert origin(PROXIED | PUBLIC, "127.0.0.1", **said).base_url == "https://hub.example"
    odd = {"x_forwarded_proto": "javascript", "x_forwarded_host": "a/<b>", "x_forwarded_prefix": '"><'}
    assert origin(PROXIED, "127.0.0.1", **odd).base_url == "http://127.0.0.1:80"
