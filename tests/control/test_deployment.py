"""The files in examples/deploy, with nothing changed but addresses and paths."""

import configparser
import re
import shlex
import signal
import socket
import subprocess
from types import SimpleNamespace

import pytest
import requests

from meshgate import Hub, RemoteAgent
from tests.control.common import AGENTS, get, reaches
from tests.support.hubs import MESHGATE, ROOT, RunningHub, clean_env, free_port, message, need, until

DEPLOY = ROOT / "examples/deploy"
MAIN = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    include site.conf;
}
"""
SLOW = """
import pathlib, time
from meshgate import agent

@agent
def slow(turn):
    while not pathlib.Path(turn.text).exists():
        time.sleep(0.02)
    return "finished"
"""


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    request += " -keyout privkey.pem -out fullchain.pem"
    subprocess.run([need("openssl"), *request.split()], cwd=folder, check=True, capture_output=True)
    with (
        RunningHub(folder, AGENTS, trusted_proxies=["127.0.0.1"]) as hub,
        pytest.MonkeyPatch.context() as patch,
    ):
        config = (DEPLOY / "nginx.conf").read_text()
        for ours, theirs in [
            ("listen 443", f"listen 127.0.0.1:{port}"),
            (":43123", f":{hub.port}"),
            ("/etc/ssl/meshgate", str(folder)),
        ]:
            assert ours in config
            config = config.replace(ours, theirs)
        (folder / "site.conf").write_text(config)
        (folder / "nginx.conf").write_text(MAIN)
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            patch.setenv(name, str(folder / "fullchain.pem"))
        with subprocess.Popen([need("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                until(lambda: listening(port))
                yield SimpleNamespace(hub=hub, url=f"https://127.0.0.1:{port}/agents")
            finally:
                nginx.kill()


def test_cards_give_the_public_address_with_the_prefix_once(site):
    claims = {"X-Forwarded-Host": "other.example", "X-Forwarded-Prefix": "/other"}
    card = requests.get(f"{site.url}/a2a/echo/agent-card.json", headers={"Host": "hub.example.com"} | claims)
    urls = set(re.findall(r'"url":"(.*?)"', card.text))
    assert urls == {f"https://hub.example.com/agents/{path}" for path in ("a2a/echo", "v1/files")}


def test_the_root_of_the_host_has_a_card_that_leads_to_the_prefix(site):
    card = requests.get(site.url.removesuffix("/agents") + "/.well-known/agent-card.json")
    assert card.json()["supportedInterfaces"][0]["url"].startswith(f"{site.url}/a2a/")


def test_callers_of_the_public_name_need_a_token(site):
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("x" * 2**21)}}
    token = site.hub.act("token.create", name="outside", inbounds=["echo"])["token"]
    for headers, status in (({}, 401), ({"Authorization": f"Bearer {token}"}, 200)):
        answer = requests.post(
            f"{site.url}/a2a/echo", json=body, headers={"Host": "hub.example.com"} | headers
        )
        assert answer.status_code == status


def test_a_long_token_gets_as_far_as_being_checked(site):
    answer = requests.post(
        f"{site.url}/a2a/echo", json={}, headers={"Authorization": "Bearer " + "a" * 15_000}
    )
    assert answer.status_code == 401


def test_an_upload_may_be_larger_than_any_other_body(site):
    pieces = (b"x" * 2**20 for _ in range(20))
    answer = requests.post(f"{site.url}/v1/files?name=a.bin", pieces, headers=site.hub.admin).json()
    assert (answer["size"], answer["url"].startswith(f"{site.url}/v1/files/")) == (20 << 20, True)
    assert requests.get(answer["url"], headers=site.hub.admin).content == b"x" * (20 << 20)


def test_a_chunk_arrives_while_its_task_runs(site):
    with RemoteAgent(f"{site.url}/a2a/hang", timeout=30).stream("go") as stream:
        assert next(iter(stream)) == "begun"
        assert get(site.hub)["sessions"][0]["streaming"]


def test_members_talk_over_websockets(site):
    with Hub(site.url).join("main", "alice") as me:
        assert me.ask("echo", "through nginx").text == "through nginx"


def test_the_panel_and_the_doctor(site):
    with requests.Session() as browser:
        page = browser.get(site.hub.panel_link(site.url))
    assert page.ok and page.url.startswith(f"{site.url}/panel")
    assert all(path.startswith("/agents/") for path in re.findall(r'(?:href|src|action)="(/.*?)"', page.text))
    done = site.hub.cli("doctor", "--hub", site.url, env=clean_env(MESHGATE_TOKEN=site.hub.token))
    assert done.returncode == 0, done.stdout


def command_of(unit, agents):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(DEPLOY / unit)
    assert parser["Service"]["KillMode"] == "mixed"  # so the tests signal the main process alone
    assert parser["Service"]["OOMPolicy"] == "continue"
    _, *words = shlex.split(parser["Service"]["ExecStart"].replace("/opt/meshgate/agents.py", str(agents)))
    return [*MESHGATE, *words]


def test_the_workers_unit_serves_through_nginx_and_drains(site, tmp_path):
    (agents := tmp_path / "agents.py").write_text(SLOW)
    token = site.hub.act("token.create", name="worker", worker=True)["token"]
    environment = clean_env(MESHGATE_HOME=str(tmp_path), MESHGATE_HUB=site.url, MESHGATE_TOKEN=token)
    with subprocess.Popen(command_of("meshgate-worker.service", agents), env=environment) as worker:
        try:
            until(lambda: len(get(site.hub, "workers")) == 2, 60)
            task = site.hub.send("slow", str(tmp_path / "go"), wait=False)
            reaches(site.hub, task["id"], "WORKING")
            worker.terminate()
            until(lambda: "draining" in [one["state"] for one in get(site.hub, "workers")])
            (tmp_path / "go").touch()
            assert worker.wait(30) == 0
        finally:
            worker.kill()
    reaches(site.hub, task["id"], "COMPLETED")


def test_the_hubs_unit_reloads_and_stops_without_losing_a_turn(start_hub, tmp_path):
    hub = start_hub(SLOW, command=command_of("meshgate.service", ""), drain_ms=60_000)
    task = hub.send("slow", str(tmp_path / "go"), wait=False)
    reaches(hub, task["id"], "WORKING")
    hub.process.send_signal(signal.SIGHUP)
    hub.wait_ready(not_pid=hub.pid)
    hub.process.terminate()
    until(lambda: "draining" in [one["state"] for one in get(hub, "workers")])
    (tmp_path / "go").touch()
    assert hub.process.wait(30) == 0
    reaches(hub.start(), task["id"], "COMPLETED")
