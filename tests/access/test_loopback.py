"""On loopback, only the hub's own operating-system user needs no token."""

import contextlib
import os
import socket
import subprocess

import pytest
import requests

from meshgate.web.access.socket_owner import SocketOwners
from tests.access.common import AGENTS
from tests.gateway.caller import new_token
from tests.support.hubs import RunningHub, free_port, need, unavailable, until

NOBODY = 65534
NGINX = """
daemon off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{
        listen 127.0.0.1:{};
        location / {{ proxy_pass http://127.0.0.1:{}; }}
    }}
}}
"""


@pytest.fixture(scope="module", autouse=True)
def root():
    if os.geteuid():
        unavailable("only root can open a socket as another user")


@pytest.fixture(scope="module")
def hub(tmp_path_factory, root):
    with RunningHub(tmp_path_factory.mktemp("loopback"), AGENTS) as running:
        yield running


@contextlib.contextmanager
def bare_nginx(hub, folder):
    """Started by root, it runs its workers as another user, as a system's own does."""
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port, hub.port))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([need("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            until(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            nginx.terminate()


def socket_of(user, family=socket.AF_INET):
    made = socket.socket(family)
    os.fchown(made.fileno(), user, -1)
    return made


def test_nginx_with_nothing_but_proxy_pass_lets_nobody_in(hub, tmp_path):
    token = {"Authorization": f"Bearer {new_token(hub, inbounds=['who'], projects=['main'])}"}
    with bare_nginx(hub, tmp_path) as url:
        for path in ("/a2a/who/tasks", "/v1/history?project=main"):
            refusal = requests.get(url + path)
            assert (refusal.status_code, "trusted_networks" in refusal.text) == (401, True)
            assert requests.get(url + path, headers=token).ok
            assert requests.get(hub.url + path).ok
        assert requests.get(f"{url}/a2a").json() == {"agents": []}
        assert "bearer" in requests.get(f"{url}/a2a/shop/agent-card.json").json()["securitySchemes"]


def test_listing_loopback_trusts_every_user(start_hub, tmp_path):
    with bare_nginx(start_hub(trusted_networks=["127.0.0.1"]), tmp_path) as url:
        assert requests.get(f"{url}/v1/meta").ok


def test_another_user_gains_nothing_by_posing_as_the_trusted_proxy(start_hub):
    hub = start_hub(trusted_proxies=["127.0.0.1"])
    for user, status in ((NOBODY, b"401"), (os.geteuid(), b"200")):
        with socket_of(user) as caller:
            caller.connect(("127.0.0.1", hub.port))
            caller.sendall(b"GET /v1/meta HTTP/1.1\r\nHost: localhost\r\nX-Forwarded-For: 127.0.0.1\r\n\r\n")
            assert caller.recv(4096).split()[1] == status


def environ_of(accepted):
    (peer, peer_port, *_), (ours, port, *_) = accepted.getpeername(), accepted.getsockname()
    return {"REMOTE_ADDR": peer, "REMOTE_PORT": str(peer_port), "SERVER_NAME": ours, "SERVER_PORT": str(port)}


@pytest.mark.parametrize(
    ("listen", "dial"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.2", "127.0.0.2"),
        ("::1", "::1"),
    ],
)
def test_the_owner_is_found_in_either_family(listen, dial):
    def family(address):
        return socket.AF_INET6 if ":" in address else socket.AF_INET

    owners = SocketOwners()
    with socket.socket(family(listen)) as server:
        server.bind((listen, 0))
        server.listen()
        for user in (os.geteuid(), NOBODY):
            with socket_of(user, family(dial)) as caller:
                caller.connect((dial, server.getsockname()[1]))
                with server.accept()[0] as accepted:
                    for connection in ({}, {"gunicorn.socket": accepted}):
                        assert owners.is_another_users(environ_of(accepted) | connection) == (user == NOBODY)


def test_a_socket_that_has_closed_or_only_listens_is_nobodys_and_a_connection_is_looked_up_once():
    """The kernel calls a closed socket root's, and the hub here is root's."""
    owners = SocketOwners()
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as caller,
    ):
        accepted = server.accept()[0]
        environ = environ_of(accepted)
        assert not owners.is_another_users(environ | {"gunicorn.socket": accepted})
        caller.close()
        assert owners.is_another_users(environ)
        assert not owners.is_another_users(environ | {"gunicorn.socket": accepted})
        assert owners.is_another_users(environ | {"REMOTE_PORT": environ["SERVER_PORT"], "SERVER_PORT": "1"})
        accepted.close()
