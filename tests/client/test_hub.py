import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from meshgate import Hub, errors, locks
from meshgate.client.http.hub_api import HubApi
from meshgate.home import Home


@pytest.fixture
def server():
    """Records each request, and gives `server.answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers.get("Authorization")))
            status, body = server.answer
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", len(json.dumps(body)))
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer, server.url = [], (200, {}), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_projects(mesh_hub):
    hub = Hub(mesh_hub.url)
    made = hub.create_project("garden", description="Plants")
    assert made.description == "Plants" and made in hub.projects()
    with pytest.raises(errors.Conflict):
        hub.create_project("garden")
    with hub.join("garden", "alice"), pytest.raises(errors.Refused):
        hub.delete_project("garden")
    assert [hub.delete_project("garden"), hub.delete_project("garden")] == [True, False]
    assert hub.meta()["protocolVersion"] == 3


def test_the_admin_token_goes_only_to_the_hub_that_holds_the_home(server, monkeypatch):
    home = Home()
    home.prepare()
    home.announce(server.url, 1)
    with open(locks.acquire(home.lock_file)):
        found, named, other = HubApi(), HubApi(server.url + "/"), HubApi(server.url + "/other")
        for api in (found, named, other, HubApi(token="mine")):
            api.get("/a")
    for api in (found, named):
        with pytest.raises(errors.HubUnreachable, match="meshgate serve"):
            api.get("/stale")
    monkeypatch.setenv("MESHGATE_HUB", server.url)
    HubApi().get("/a")
    monkeypatch.setenv("MESHGATE_TOKEN", "from-env\n")
    HubApi().get("/a", q="a b", none=None)
    admin = f"Bearer {home.admin_token()}"
    assert server.seen == [
        ("/a", admin),
        ("/a", admin),
        ("/other/a", None),
        ("/a", "Bearer mine"),
        ("/a", None),
        ("/a?q=a+b", "Bearer from-env"),
    ]


def test_loopback_ignores_a_proxy_and_a_redirect_is_not_followed(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    server.answer = 307, {}
    with pytest.raises(errors.HubUnreachable, match="Redirects are not followed"):
        HubApi(server.url, "secret").get("/a")
    assert server.seen == [("/a", "Bearer secret")]


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (404, {"error": {"code": "unknown_project", "message": "why"}}, errors.UnknownProject),
        (404, {"error": {"code": "not-found", "message": "why"}}, errors.NotFound),
        (400, {"error": "why", "code": "bad_request"}, errors.BadRequest),
        (404, {"error": "why"}, errors.NotFound),
        (409, {"ok": False, "message": "why", "code": "conflict"}, errors.Conflict),
        (502, {"error": {"code": "remote", "message": "why"}}, errors.RemoteError),
        (502, {"error": {"code": "outcome_unknown", "message": "why"}}, errors.OutcomeUnknown),
        (503, {"error": {"code": "unavailable", "message": "why"}}, errors.Unavailable),
    ],
)
def test_each_shape_of_failure_becomes_its_error(server, status, body, error):
    server.answer = status, body
    with pytest.raises(error, match=r"^why$"):
        HubApi(server.url).get("/a")


@pytest.mark.parametrize("answer", [(502, "<html>"), (200, "<html>")])
def test_a_server_that_is_no_hub_is_said_to_be_none(server, answer):
    server.answer = answer
    for call in (Hub(server.url).meta, Hub(server.url).join):
        with pytest.raises(errors.HubUnreachable):
            call()


@pytest.mark.parametrize(
    "url", ["localhost:43123", "ftp://a", "http://", "http://a:b", "http://[", "http://a?b", "http://a..b"]
)
def test_a_bad_address_shows_a_good_one(url):
    with pytest.raises(errors.BadRequest, match="looks like"):
        Hub(url)


def test_the_socket_keeps_a_path_prefix_and_carries_the_token(server):
    server.answer = 403, {"error": {"code": "forbidden", "message": "why"}}
    with pytest.raises(errors.Forbidden, match="why"):
        Hub(server.url + "/team/", "secret").join()
    assert server.seen == [("/team/v1/connect", "Bearer secret")]


def test_a_token_opens_its_own_project_alone(start_hub):
    running = start_hub(base_url="https://hub.example.com")  # so loopback is not trusted
    project = running.create_project()
    hub = Hub(running.url, running.act("token.create", name="alice", projects=[project])["token"])
    with hub.join(project, "alice") as alice:
        assert alice.status()["connected"] and alice.history() == []
    with pytest.raises(errors.ClaimRejected):
        hub.join(running.create_project(), "alice")
    for token in ("wrong", None):
        with pytest.raises(errors.Unauthorized):
            Hub(running.url, token).join(project, "alice")


def test_a_hub_that_cannot_search_says_so(server):
    server.answer = 200, {"protocolVersion": 3, "messages": []}
    assert Hub(server.url).page() == []
    with pytest.raises(errors.BadRequest, match="cannot search"):
        Hub(server.url).page(search="word")
