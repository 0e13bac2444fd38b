import contextlib
import json

import pytest

from meshgate.cli.operate import doctor
from tests.control.common import AGENTS, get, invoke
from tests.remote.fake import Fake, http
from tests.support.servers import Postgres

CHAIN = ["settings", "hub", "storage", "worker", "queues", "inbound", "card", "ping", "outbounds", "versions"]


def broken(hub, *options):
    """The check that failed, which is the last one made, and its cure."""
    result = invoke(hub, "doctor", "--json", *options)
    *passed, last = json.loads(result.stdout)
    assert result.exit_code == 1 and all(one["ok"] for one in passed) and not last["ok"]
    return last["check"], last["message"]


@contextlib.contextmanager
def having(hub, side, **fields):
    made = hub.act(f"{side}.create", name="sick", **fields)["id"]
    try:
        yield made
    finally:
        hub.act(f"{side}.remove", id=made)


def test_a_healthy_hub_passes_and_runs_no_agent_unless_asked(hub):
    before = get(hub)["taskTotal"]
    result = invoke(hub, "doctor")
    assert result.exit_code == 0
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [["ok", check] for check in CHAIN]
    assert get(hub)["taskTotal"] == before
    assert "echo ran the task" in invoke(hub, "doctor", "--send", "hi").stdout
    assert broken(hub, "--inbound", "crash", "--send", "hi")[0] == "task"
    assert get(hub)["taskTotal"] == before + 2


@pytest.mark.parametrize(
    ("fields", "check", "cure"),
    [
        ({"enabled": False}, "inbound", "meshgate inbound enable sick-"),
        ({"authTokenEnv": "NOT_SET"}, "inbound", "NOT_SET is not set"),
        ({"preset": "mesh:main/nobody"}, "worker", "nobody, who is not in main"),
    ],
)
def test_a_sick_inbound(hub, fields, check, cure):
    with having(hub, "inbound", **fields) as made:
        found, message = broken(hub, "--inbound", made)
    assert found == check and cure in message


def test_no_hub_and_bad_settings(hub, tmp_path):
    assert broken(hub, "--home", tmp_path)[0] == "hub"
    (tmp_path / "meshgate.toml").write_text("prot = 1")
    check, message = broken(hub, "--home", tmp_path)
    assert check == "settings" and "Did you mean 'port'" in message


def test_other_versions(hub, monkeypatch):
    monkeypatch.setattr(doctor, "__version__", "0.0.1")
    assert broken(hub)[0] == "versions"


def test_the_report_names_the_fault_and_holds_no_secret(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("MESHGATE_STORAGE", "postgresql://me:secret-password@127.0.0.1/db")
    hub.send("crash", "secret-message")
    url = f"{hub.url}/a2a/none/agent-card.json?key=secret-query"
    with having(hub, "outbound", agentCardUrl=url, token="secret-token") as made:
        check, message = broken(hub, "--report", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    assert check == "outbounds" and made in message and "404" in message
    assert "BROKEN  outbounds" in report and '"storage": "postgresql"' in report and "executor" in report
    assert "secret" not in report and hub.token not in report


def test_a_base_url_that_leads_elsewhere_is_never_sent_the_token(start_hub):
    with Fake() as proxy:
        hub = start_hub(AGENTS, base_url=proxy.url)
        check, message = broken(hub)
        assert check == "card" and "base_url" in message
        proxy.on("/a2a/echo/agent-card.json", http(200, get(hub, "card", id="echo")))
        assert broken(hub, "--inbound", "echo")[0] == "ping"
        assert proxy.seen["/a2a/echo"]
        assert not any("Authorization" in one.headers for seen in proxy.seen.values() for one in seen)
    hub.stop()
    del hub.settings["agents"], hub.settings["base_url"]
    check, message = broken(hub.start())
    assert check == "worker" and "No worker offers echo" in message


def test_a_database_that_is_down(start_hub):
    with Postgres() as server:
        hub = start_hub(storage=server.new_database())
        server.kill()
        assert broken(hub)[0] == "storage"


def test_a_damaged_store_is_named_by_doctor_status_and_the_panel(start_hub):
    hub = start_hub(AGENTS)
    hub.send("echo", "x" * 200_000)
    hub.stop()
    stored = bytearray((path := hub.home / "meshgate.sqlite").read_bytes())
    start = stored.index(b"x" * 4000) // 4096 * 4096
    stored[start : start + 8 * 4096] = bytes(8 * 4096)
    path.write_bytes(stored)
    check, cure = broken(hub.start())
    assert check == "storage" and "damaged" in cure and "meshgate restore" in cure
    assert "The store is damaged" in hub.http.get(f"{hub.url}/panel/inbound", headers=hub.admin).text
    status = hub.cli("status")
    assert "The store is damaged" in status.stdout + status.stderr
