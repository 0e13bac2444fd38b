import json
import stat
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from meshgate import Hub
from meshgate.errors import MeshgateError, SetupError
from meshgate.home import Home
from meshgate.storage.backends import lines
from tests.control.common import AGENTS, by_id, get, hanging, reaches, text
from tests.remote.fake import Fake, http
from tests.support.hubs import RunningHub, until
from tests.support.protocol3 import Socket


def fails(hub, *words):
    """What the command would print as its error."""
    with pytest.raises(MeshgateError) as refusal:
        text(hub, *words)
    return str(refusal.value)


def rows_of(hub, file):
    """The rows of its store, through a backup."""
    text(hub, "backup", file, "--force")
    return sorted(file.read_bytes().splitlines())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A backup of a hub in the middle of its work."""
    folder = tmp_path_factory.mktemp("saved")
    with RunningHub(folder, AGENTS) as hub, Fake() as receiver:
        receiver.on("/hook", http(200))
        saved = SimpleNamespace(file=folder / "backup.jsonl", admin=hub.token)
        saved.done, saved.asked, saved.running = hub.send("chunks", "9"), hub.send("ask", "é"), hanging(hub)
        login = {"scheme": "Bearer", "credentials": "secret-credentials"}
        hook = {"id": "h1", "url": f"{receiver.url}/hook", "token": "secret-hook", "authentication": login}
        assert "result" in hub.rpc(
            "ask", "CreateTaskPushNotificationConfig", {"taskId": hub.send("ask")["id"]} | hook
        )
        hub.act("inbound.setAuth", id="crash", token="secret-inbound")
        card = f"{hub.url}/a2a/echo/agent-card.json"
        saved.outbound = hub.act(
            "outbound.create", name="r", agentCardUrl=card, token="secret-out", enabled=False
        )["id"]
        saved.client = hub.act("token.create", name="client", inbounds=["crash"])["token"]
        project = saved.project = hub.create_project()
        Hub(hub.url).join(project, "away").close()
        with Hub(hub.url).join(project, "alice") as alice, Socket(hub) as deaf:
            deaf.hello(project, "deaf")
            saved.mail, saved.pending = (
                alice.send("away", "later", queue=True).ref,
                alice.send("deaf", "hi").ref,
            )
            text(hub, "backup", saved.file)
    return saved


def test_a_backup_is_private_and_holds_no_secret(saved):
    assert stat.S_IMODE(saved.file.stat().st_mode) == 0o600
    for secret in ("secret-", saved.admin, saved.client):
        assert secret not in saved.file.read_text()


def test_a_restored_hub_carries_on(saved, new_storage, tmp_path):
    hub = RunningHub(tmp_path, AGENTS, storage=new_storage())
    said = hub.cli("restore", saved.file, check=True).stdout
    assert f"token of the outbound {saved.outbound}" in said and "credentials of the webhook h1" in said
    with hub:
        assert hub.rpc("chunks", "GetTask", {"id": saved.done["id"]})["result"] == saved.done
        assert hub.send("ask", "!", taskId=saved.asked["id"])["artifacts"][0]["parts"] == [{"text": "é!"}]
        for token, status in (("secret-inbound", 200), (saved.client, 200), ("other", 401)):
            answer = requests.get(f"{hub.url}/a2a/crash/tasks", headers={"Authorization": f"Bearer {token}"})
            assert answer.status_code == status
        assert by_id(get(hub, "outbounds"), saved.outbound)["tokenState"] == "missing"
        mesh = Hub(hub.url)
        assert mesh.outcomes(saved.pending) == {"deaf": "disconnected"}
        assert mesh.roster(saved.project).peers == []
        with mesh.join(saved.project, "away") as away:
            assert away.receive().ref == saved.mail
            assert away.broadcast("back").ref == f"{saved.project}:3"
        assert reaches(hub, saved.running["id"], "FAILED")["error"]["code"] == "worker_lost"
        assert [one["state"] for one in get(hub, "workers")] == ["connected"]
        assert get(hub)["taskTotal"] == len(get(hub)["tasks"]) == 4
        assert "in use" in fails(hub, "restore", saved.file, "--replace")
        text(hub, "backup", tmp_path / "again")
    assert saved.done["id"] in (tmp_path / "again").read_text()


def test_a_restore_is_all_or_nothing(saved, new_storage, tmp_path):
    hub, probe = RunningHub(tmp_path, storage=new_storage()), tmp_path / "probe"
    whole = saved.file.read_bytes()
    (cut := tmp_path / "cut").write_bytes(whole[: whole.rindex(b'{"end"')])
    assert "ends too soon" in fails(hub, "restore", cut)
    assert "The store is empty" in fails(hub, "backup", probe)
    text(hub, "restore", saved.file)
    before = rows_of(hub, probe)
    assert set(before[:-2]) <= set(whole.splitlines()) and len(before) > 50
    with hub:
        hub.create_project("newer")
    until(lambda: not Home(hub.home).running_hub())
    before = rows_of(hub, probe)
    assert "--replace" in fails(hub, "restore", saved.file)
    assert "ends too soon" in fails(hub, "restore", cut, "--replace")
    assert rows_of(hub, probe) == before and b"newer" in probe.read_bytes()
    text(hub, "restore", saved.file, "--replace")
    assert b"newer" not in b"".join(rows_of(hub, probe))


@pytest.mark.parametrize(
    ("storage", "file"), [("sqlite", "meshgate.sqlite"), ("json", "json/snapshot.jsonl")]
)
def test_a_damaged_store_is_replaced_and_kept(saved, tmp_path, storage, file):
    hub = RunningHub(tmp_path, storage=storage)
    text(hub, "restore", saved.file)
    (hub.home / file).write_bytes(b"damaged" * 1000)
    fails(hub, "restore", saved.file)
    kept = json.loads(text(hub, "restore", saved.file, "--replace", "--json"))["replaced"]
    assert (hub.home / kept / file).read_bytes() == b"damaged" * 1000
    with hub:
        assert get(hub)["taskTotal"] == 4


@given(st.data())
def test_no_damage_to_a_backup_goes_unnoticed(saved, data):
    whole = saved.file.read_bytes()
    start = data.draw(st.integers(0, len(whole) - 2))
    end = data.draw(st.integers(start + 1, min(start + 2000, len(whole) - 1)))
    damaged = whole[:start] + data.draw(st.binary(max_size=2)) + whole[end:]
    try:
        changes = list(lines.Dump(damaged.split(b"\n"), "backup"))
    except SetupError:
        return
    assert changes == list(lines.Dump(whole.split(b"\n"), "backup"))


def test_a_backup_under_load_is_one_moment(hub, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        load = [pool.submit(hub.send, "echo", "x" * 20_000) for _ in range(300)]
        until(load[50].done)
        text(hub, "backup", tmp_path / "file")
    with open(tmp_path / "file", "rb") as file:
        rows = [(change.table, row) for change in lines.Dump(file, "") for row in change.put]
    tasks, events, tallies = (
        [row for table, row in rows if table == name] for name in ("task", "event", "tally")
    )
    assert sum(task.seq for task in tasks) == len(events)
    assert sum(not task.active for task in tasks) == sum(tally.count for tally in tallies) > 40


def test_a_backup_that_breaks_off_leaves_the_old_file(saved, hub, tmp_path):
    (file := tmp_path / "file").write_text("old")
    assert "--force" in fails(hub, "backup", file)
    whole = saved.file.read_bytes()
    with Fake() as proxy:
        for answer in (http(200, whole[:-80]), http(200, b"<html>"), hangs_up_after(whole[:500])):
            proxy.on("/a2a/api/backup", answer)
            assert "backup broke off" in fails(hub, "backup", file, "--force", "--hub", proxy.url)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "old")]


def hangs_up_after(start):
    def answer(request):
        request.close_connection = True
        http(200, start, Content_Length=len(start) + 1)(request)

    return answer
