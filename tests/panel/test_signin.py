import contextlib
import re
import socket
import subprocess
from hashlib import sha256
from urllib.parse import urldefrag

import psycopg
import pytest
import requests
from playwright.sync_api import expect

from meshgate import Hub
from tests.panel.common import AGENTS
from tests.remote.fake import Fake, http
from tests.support.hubs import RunningHub, free_port, hurried, need, until
from tests.support.servers import Redis

CREATE = {"action": "project.create", "name": "made"}


def lands(link):
    return urldefrag(requests.get(link, allow_redirects=False).headers["Location"]).url


def signed_in(hub, token=None):
    """The headers of a browser that has signed in."""
    answer = requests.post(f"{hub.url}/panel/signin", json={"token": token or hub.token})
    return {"Cookie": answer.headers["Set-Cookie"].partition(";")[0], "Panel-Key": answer.json()["key"]}


def admitted(hub, headers):
    return requests.get(f"{hub.url}/panel/admin", headers=headers).ok


@pytest.fixture(scope="module")
def pair(tmp_path_factory, env, postgres):
    folder = tmp_path_factory.mktemp("pair")
    with Redis() as redis:
        shared = {"storage": postgres.new_database(), "redis_url": redis.url, "env": env}
        with RunningHub(folder / "a", **shared) as first, RunningHub(folder / "b", **shared) as second:
            until(lambda: requests.get(f"{first.url}/a2a/api", headers=second.admin).ok)
            yield first, second


def test_only_the_admin_gets_a_link_and_only_its_ticket_signs_in(hub):
    browser = signed_in(hub)
    client = {"Authorization": f"Bearer {hub.act('token.create', name='linker', worker=True)['token']}"}
    for headers in ({}, browser, client):
        assert requests.post(f"{hub.url}/panel/link", headers=headers).status_code == 401
    assert list(map(lands, [hub.panel_link()] * 2)) == ["mesh", "signin?stale"]
    for ticket in ("", "é%00", hub.token, browser["Panel-Key"], browser["Cookie"].partition("=")[2]):
        assert lands(f"{hub.url}/panel/signin?ticket={ticket}") == "signin?stale"


def test_a_link_expires(start_hub, tmp_path):
    hub = start_hub(**hurried(tmp_path, "control.signins", "LINK_SECONDS", 0))
    assert lands(hub.panel_link()) == "signin?stale"


def test_only_the_latest_are_kept(start_hub, tmp_path):
    hub = start_hub(**hurried(tmp_path, "control.signins", "MAX_KEPT", 2))
    browsers, links = zip(*[(signed_in(hub), hub.panel_link()) for _ in range(3)], strict=True)
    assert [admitted(hub, one) for one in browsers] == [False, True, True]
    assert list(map(lands, links)) == ["signin?stale", "mesh", "mesh"]


def test_a_new_admin_token_ends_what_the_old_one_began(start_hub):
    hub = start_hub()
    browser, link = signed_in(hub), hub.panel_link()
    hub.stop()
    assert admitted(hub.start(), browser)
    hub.stop()
    (hub.home / "admin.token").unlink()
    assert (admitted(hub.start(), browser), lands(link)) == (False, "signin?stale")


def test_a_sign_in_holds_on_every_hub_until_it_is_ended_on_any(pair):
    first, second = pair
    leaving, staying, revoked = signed_in(first), signed_in(first), signed_in(first, second.token)
    assert admitted(second, leaving) and admitted(second, revoked)
    assert not admitted(second, leaving | {"Panel-Key": staying["Panel-Key"]})
    requests.post(f"{second.url}/panel/signout", headers={"Cookie": staying["Cookie"]})
    requests.post(f"{second.url}/panel/signout", headers=leaving)
    until(lambda: not admitted(first, leaving) and not admitted(second, leaving))
    assert admitted(first, staying) and admitted(second, staying)
    first.act("token.revoke", name=f"admin@{socket.gethostname()}:{second.home}")
    assert not admitted(first, revoked)


def test_nothing_in_the_database_signs_in(pair):
    first, second = pair
    browser, link = signed_in(first), first.panel_link()
    name, _, cookie = browser["Cookie"].partition("=")
    with psycopg.connect(first.settings["storage"]) as db:
        queries = "TABLE setting", "TABLE token", "SELECT encode(body, 'escape') FROM feed"
        stored = repr([db.execute(query).fetchall() for query in queries])
    assert not any(secret in stored for secret in (cookie, browser["Panel-Key"], link.partition("=")[2]))
    digests = set(re.findall("[0-9a-f]{64}", stored))
    assert sha256(cookie.encode()).hexdigest() in digests
    for digest in digests:
        assert lands(f"{second.url}/panel/signin?ticket={digest}") == "signin?stale"
        assert not admitted(second, browser | {"Cookie": f"{name}={digest}"})
        assert not admitted(second, browser | {"Panel-Key": digest})


def test_the_link_of_the_command_signs_in_and_leaves_no_trace(blank, hub):
    blank.goto(next(word for word in hub.cli("panel").stdout.split() if "ticket=" in word))
    expect(blank.row("helper")).to_be_visible()
    assert blank.url == f"{hub.url}/panel/mesh"
    (cookie,) = blank.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/panel")
    for start in ("", "/panel", "/panel/"):
        blank.goto(hub.url + start)
        expect(blank.row("helper")).to_be_visible()


def test_the_admin_token_signs_in_and_out(blank, hub):
    client_token = hub.act("token.create", name="client", worker=True)["token"]
    blank.goto(f"{hub.url}/panel/signin?ticket=old")
    blank.shows("main", "That link has expired")
    blank.submit("#signin", token=client_token)
    blank.refused("#signin", "token", "not the admin token")
    blank.submit("#signin", token=hub.token)
    expect(blank.row("helper")).to_be_visible()
    blank.press("Sign out", "#foot")
    expect(blank.locator("h1")).to_have_text("Sign in")
    assert blank.context.cookies() == []

    assert blank.goto(f"{hub.url}/panel/inbound").status == 401
    blank.submit("#signin", token=hub.token)
    expect(blank.card("helper")).to_be_visible()
    blank.forgive("401")


def test_another_port_gets_the_cookie_and_nothing_by_it(tab, hub):
    key = tab.evaluate("Object.values(localStorage)[0]")
    with Fake() as neighbour:
        neighbour.on("/panel/x", http(200, b'<link rel="icon" href="data:,">', Content_Type="text/html"))
        tab.goto(f"{neighbour.url}/panel/x")
        assert tab.evaluate("localStorage.length") == 0
        cookie = {"Cookie": neighbour.seen["/panel/x"][0].headers["Cookie"]}

    both = cookie | {"Panel-Key": key}
    for headers in (cookie, {"Panel-Key": key}, cookie | {"Panel-Key": cookie["Cookie"].partition("=")[2]}):
        for path in ("mesh", "inbound", "backup", "card?id=helper"):
            assert "helper" not in requests.get(f"{hub.url}/panel/{path}", headers=headers).text
        assert requests.post(f"{hub.url}/panel/act", json=CREATE, headers=headers).status_code == 401
    assert requests.get(f"{hub.url}/a2a/api", headers=both).status_code == 401
    for extra in ({"Origin": neighbour.url}, {"Origin": "null"}, {"X-Forwarded-For": "127.0.0.1"}):
        assert requests.post(f"{hub.url}/panel/act", json=CREATE, headers=both | extra).status_code == 403
    assert not requests.post(f"{hub.url}/panel/act", data=CREATE, headers=both).json()["ok"]
    assert requests.post(f"{hub.url}/panel/act", json=CREATE, headers=both).json()["ok"]


@pytest.mark.parametrize("path", ["mesh", "signin", "static/panel.js", "static/none", "task?id=none"])
def test_every_answer_is_guarded(hub, path):
    headers = requests.get(f"{hub.url}/panel/{path}", headers=hub.admin).headers
    assert headers["X-Content-Type-Options"] == "nosniff"
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_two_hubs_of_one_host_and_a_public_base_url(tab, hub, start_hub, env):
    other = start_hub(env=env, base_url="https://hub.invalid/agents")
    tab.sign_in(other)
    tab.press("New project")
    tab.submit("#new-project", name="direct")
    tab.shows("#projects", "direct")
    tab.press("Sign out", "#foot")
    expect(tab.locator("h1")).to_have_text("Sign in")
    tab.goto(f"{hub.url}/panel/mesh")
    expect(tab.row("helper")).to_be_visible()
    tab.forgive("401")


BALANCER = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream hubs { server 127.0.0.1:%d; server 127.0.0.1:%d; }
    server {
        listen 127.0.0.1:%d;
        location /team/ {
            proxy_pass http://hubs/;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Prefix /team;
        }
    }
}
"""


@contextlib.contextmanager
def balancer(folder, *hubs):
    """nginx, which sends each request to the other hub."""

    def answers():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"{url}/healthz").ok

    url = f"http://127.0.0.1:{(port := free_port())}/team"
    (folder / "nginx.conf").write_text(BALANCER % (*(hub.port for hub in hubs), port))
    with subprocess.Popen([need("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            until(answers)
            yield url
        finally:
            process.kill()


def test_several_hubs_behind_a_balancer_with_a_prefix(blank, start_hub, env, postgres, tmp_path):
    with Redis() as redis:
        shared = {"storage": postgres.new_database(), "env": env, "trusted_proxies": ["127.0.0.1"]}
        first, second = (start_hub(agents, redis_url=redis.url, **shared) for agents in (AGENTS, None))
        until(lambda: requests.get(f"{first.url}/a2a/api", headers=second.admin).ok)
        assert lands(second.panel_link(first.url)) == "mesh"
        with balancer(tmp_path, first, second) as url, Hub(second.url).join("main", "alice") as alice:
            tab = blank.sign_in(first, url)
            assert tab.context.cookies()[0]["path"] == "/team/panel"
            tab.submit("#join")
            for hub in (first, second):
                until(lambda hub=hub: "operator" in hub.http.get(f"{hub.url}/v1/peers?project=main").text)
            for number in range(3):
                tab.submit("#send", to="alice", text=f"number {number}")
                assert alice.receive(timeout=20).text == f"number {number}"
                expect(tab.field("#send", "text")).to_have_value("")
            tab.open("console?id=helper")
            tab.submit("#console", text="hi")
            tab.shows("#result-text", "chat heard hi")
            tab.submit("#console", text="ask")
            tab.shows(".asking", "Which one?")
            tab.search(tab.url[-8:])
            tab.shows("h1", "Task")
            tab.submit(".asking", text="either")
            tab.shows("[data-key^=artifact]", "chat heard either")
            tab.search("admin")
            expect(tab.locator("tbody tr")).to_have_count(2)
            tab.open("inbound-form")
            tab.route("**/act", lambda route: (route.fetch(), route.abort()), times=1)
            tab.submit("#inbound", name="once")
            tab.shows(".refusal", "did not answer")
            tab.submit("#inbound")
            expect(tab.card("once")).to_have_count(1)
            tab.forgive("net::ERR_FAILED")
            tab.press("简体中文", "#foot")
            tab.shows("h1", "入站")
            tab.press("English", "#foot")
            tab.shows("h1", "Inbound")
            first.send("helper"), second.send("helper")
            tab.open("activity")
            expect(tab.locator('[data-key="requests"] b')).to_have_text("2")
            assert all(one.startswith(url) for one in tab.requests)
            tab.goto("about:blank")
            first.stop()
            tab.open("mesh")
            assert alice.send("operator", "Still there?").wait(timeout=20) == {"operator": "delivered"}
            tab.shows("#history", "Still there?")
            tab.goto("about:blank")


def test_the_operator_s_place_ends_soon_after_the_last_panel_signs_out(start_hub, tmp_path):
    hub = start_hub(
        **hurried(tmp_path, "control.actions.operator", "LEASE_SECONDS, hurried.SIGNED_OUT_SECONDS", "30, 0")
    )
    hub.act("mesh.join", project=(project := hub.create_project()), name="operator")
    requests.post(f"{hub.url}/panel/signout", headers=signed_in(hub))
    until(lambda: "presenceId" not in hub.http.get(f"{hub.url}/v1/peers?project={project}").text, 15)
