import json
import re
import uuid

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate import RemoteAgent, __version__
from tests.control.common import AGENTS, by_id, get, hanging, post, reaches
from tests.support.hubs import RunningHub, until
from tests.support.servers import Redis

READS = "presets inbounds outbounds tasks sessions peers workers tokens metrics".split()  # noqa: SIM905


def test_only_the_admin_reads(hub):
    token = hub.act("token.create", name="reader", metrics=True, worker=True, tools=True)["token"]
    for path in ("", *(f"/{name}" for name in [*READS, "card", "task", "session", "update", "backup"])):
        for headers in ({}, {"Authorization": f"Bearer {token}"}):
            answer = requests.get(f"{hub.url}/a2a/api{path}", headers=headers)
            assert (answer.status_code, answer.json()["ok"]) == (401, False)


def test_the_snapshot_has_a_task_its_caller_its_session_and_its_audit(hub):
    before = get(hub)
    task = hub.send("echo", "hello")
    now = get(hub)
    assert (now["version"], now["taskTotal"]) == (__version__, before["taskTotal"] + 1)
    row = now["tasks"][0]
    assert row.pop("createdAt") <= row.pop("updatedAt") == task["status"]["timestamp"]
    assert row == {
        "taskId": task["id"],
        "contextId": task["contextId"],
        "serverId": "echo",
        "skill": "chat",
        "state": "TASK_STATE_COMPLETED",
        "parts": [{"text": "hello"}],
        "artifacts": task["artifacts"],
        "preset": "echo",
        "sender": "127.0.0.1",
        "caller": "127.0.0.1",
        "preview": "hello",
        "sessionId": now["sessions"][0]["sessionId"],
    }
    session = now["sessions"][0]
    assert (session["contextId"], session["serverName"]) == (task["contextId"], "echo")
    assert (session["status"], session["taskCount"], session["live"]) == ("idle", 1, True)
    assert by_id(now["peers"], "127.0.0.1")["taskCount"] >= 1
    assert now["metrics"]["tasks"]["completed"] == before["metrics"]["tasks"]["completed"] + 1
    kinds = [entry["kind"] for entry in now["metrics"]["audit"][:3]]
    assert kinds == ["task.settled", "task.created", "inbound.request"]
    assert by_id(now["workers"][0]["presets"], "echo") == {"id": "echo", "slots": 32, "running": 0}


def test_the_first_preset_is_the_default(hub):
    presets = get(hub, "presets")
    assert [one["id"] for one in presets] == ["echo", "hang", "ask", "crash", "chunks"]
    assert [one.get("isDefault") for one in presets] == [True, None, None, None, None]


def test_a_disabled_inbound_has_a_card_here(hub):
    made = hub.act("inbound.create", name="Off", enabled=False)["id"]
    assert get(hub, "card", id=made)["name"] == "Off"
    assert requests.get(by_id(get(hub, "inbounds"), made)["cardUrl"]).status_code == 404


def test_tasks_and_sessions_come_in_pages(hub):
    made = hub.act("inbound.create", name="Paged")["id"]
    sent = [hub.send(made, str(number)) for number in range(5)][::-1]
    pages = [get(hub, taskServerId=made, taskLimit=2, taskOffset=offset) for offset in (0, 2, 4)]
    assert [row["taskId"] for page in pages for row in page["tasks"]] == [task["id"] for task in sent]
    assert [(page["taskTotal"], page["taskNextOffset"]) for page in pages] == [(5, 2), (5, 4), (5, None)]
    page = get(hub, sessionLimit=2, sessionOffset=1)
    assert [row["contextId"] for row in page["sessions"]] == [task["contextId"] for task in sent[1:3]]
    assert page["sessionNextOffset"] == 3
    assert get(hub, taskContextId=sent[2]["contextId"])["taskTotal"] == 1
    for state, total in (("completed", 5), ("TASK_STATE_COMPLETED", 5), ("failed", 0)):
        page = get(hub, taskServerId=made, taskState=state)
        assert page["taskTotal"] == len(page["tasks"]) == total


def test_big_parts_are_only_in_the_single_read(hub):
    big, long = hub.send("echo", "x" * 100_000), hub.send("chunks", "5000")
    rows = get(hub, taskLimit=2)["tasks"]
    assert [(row["truncated"], row["artifacts"]) for row in rows] == [(True, [])] * 2
    assert [row["parts"] for row in rows] == [[{"text": "5000"}], []]
    for task in (big, long):
        row = get(hub, "task", id=task["id"])
        assert (row["parts"], row["artifacts"]) == (task["history"][0]["parts"], task["artifacts"])
        assert "truncated" not in row
        assert [step["kind"] for step in row["timeline"]] == ["message", "status", "output", "status"]


def test_the_traceback_is_for_the_operator(hub):
    task = hub.send("crash")
    row = get(hub, "task", id=task["id"])
    assert "ValueError: only for the operator" in row["detail"]
    assert row["error"] == {"code": "executor", "message": task["status"]["message"]["parts"][0]["text"]}
    assert "only for the operator" not in json.dumps([task, get(hub)])
    until(lambda: f"task={task['id']}" in hub.log)


def test_a_conversation(hub):
    first = hub.send("ask", "a")
    hub.send("ask", "b", taskId=first["id"])
    said = get(hub, "session", contextId=first["contextId"], serverId="ask")
    assert said == [
        {"role": role, "content": [{"type": "text", "text": text}]}
        for role, text in [("user", "a"), ("assistant", "And?"), ("user", "b"), ("assistant", "ab")]
    ]
    get(hub, "session", 404, contextId=first["contextId"], serverId="echo")


def test_running_and_streaming_show(hub):
    with RemoteAgent(f"{hub.url}/a2a/hang").stream("go") as stream:
        assert next(iter(stream)) == "begun"
        now = get(hub)
        session, caller = now["sessions"][0], by_id(now["peers"], "127.0.0.1")
        assert (session["status"], session["activeCount"], session["streaming"]) == ("running", 1, True)
        assert (caller["activeTaskIds"], caller["streaming"]) == ([now["tasks"][0]["taskId"]], True)
        hub.act("session.close", id=session["contextId"])
    session = get(hub)["sessions"][0]
    assert (session["status"], session["live"]) == ("idle", False)


def test_traffic_does_not_push_actions_out_of_the_audit(hub):
    hub.act("token.create", name="audited", metrics=True)
    for _ in range(80):
        hub.send("echo")
    audit = get(hub, "metrics")["audit"]
    assert len(audit) == 200
    assert ("token.create", "audited") in [(entry["kind"], entry.get("detail")) for entry in audit]
    assert [entry["at"] for entry in audit] == sorted((entry["at"] for entry in audit), reverse=True)


def test_token_states_and_no_secret_anywhere(hub):
    card = f"{hub.url}/a2a/echo/agent-card.json"
    for side, variable, fields in (
        ("inbound", "authTokenEnv", {}),
        ("outbound", "bearerTokenEnv", {"agentCardUrl": card}),
    ):
        for state, how in {
            "none": {},
            "stored": {"token": "secret-stored"},
            "environment": {variable: "FROM_ENVIRONMENT"},
            "missing": {variable: "NOT_SET"},
        }.items():
            made = hub.act(f"{side}.create", name=state, **fields, **how)["id"]
            assert by_id(get(hub)[f"{side}s"], made)["tokenState"] == state
    client = hub.act("token.create", name="client", inbounds=["echo"])["token"]
    everything = json.dumps([get(hub, name) for name in ("", *READS)]) + hub.log
    everything += hub.http.get(f"{hub.url}/metrics", headers=hub.admin).text
    for secret in ("secret-stored", "secret-of-env", client, hub.token):
        assert secret not in everything


@pytest.mark.parametrize(
    ("name", "query", "status", "field"),
    [
        ("", {"taskLimit": 0}, 400, "taskLimit"),
        ("", {"taskLimit": 201}, 400, "taskLimit"),
        ("", {"taskOffset": -1}, 400, "taskOffset"),
        ("", {"sessionLimit": "many"}, 400, "sessionLimit"),
        ("", {"taskState": "done"}, 400, "taskState"),
        ("task", {}, 400, "id"),
        ("task", {"id": "\0"}, 400, "id"),
        ("task", {"id": "none"}, 404, None),
        ("card", {"id": "none"}, 404, None),
        ("session", {"contextId": "none"}, 404, None),
        ("nothing", {}, 404, None),
    ],
)
def test_a_bad_query_is_refused_by_name(hub, name, query, status, field):
    answer = get(hub, name, status, **query)
    assert (answer["ok"], answer.get("field")) == (False, field)


FIELDS = "id name text token preset endpointPath serverId project enabled timeoutMs inbounds resume dryRun"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(["crash", "/x", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
ACTIONS = "inbound.create inbound.update inbound.setAuth inbound.sendTest inbound.close outbound.update"
ACTIONS += " task.cancel session.close token.create token.revoke data.prune other"


@settings(max_examples=200)
@given(st.sampled_from(ACTIONS.split()), st.dictionaries(st.sampled_from(FIELDS.split()), VALUES, max_size=2))
def test_no_body_breaks_an_action(hub, action, fields):
    answer = post(hub, action, **fields)
    assert (answer.status_code, answer.json()["ok"]) in {
        (200, True),
        (400, False),
        (404, False),
        (409, False),
    }
    assert answer.json()["message"]


def test_any_hub_shows_the_whole(tmp_path, postgres):
    with Redis() as redis:
        shared = {"storage": postgres.new_database(), "redis_url": redis.url}
        with (
            RunningHub(tmp_path / "a", AGENTS, **shared) as one,
            RunningHub(tmp_path / "b", **shared) as other,
        ):
            done, running = one.send("echo"), hanging(other, contextId=str(uuid.uuid4()))
            for hub in (one, other):
                until(lambda hub=hub: get(hub, "metrics")["byServer"].keys() == {"echo", "hang"})
                # A hub's report may fall between a request and its task.
                until(lambda hub=hub: get(hub, "metrics")["tasks"]["created"] == 2)
                now = get(hub)
                assert [row["taskId"] for row in now["tasks"]] == [running["id"], done["id"]]
                assert (now["metrics"]["requests"], len(now["hubs"]), len(now["workers"])) == (2, 2, 1)
                assert [(row["taskCount"], row["activeTaskIds"]) for row in now["peers"]] == [
                    (2, [running["id"]])
                ]
                assert get(hub, "tokens") == []
                scraped = hub.http.get(f"{hub.url}/metrics", headers=hub.admin).text
                counted = re.findall(r'requests_total\{hub=".* pid (\d+)",inbound="(\w+)"\} 1', scraped)
                assert set(counted) == {(str(one.pid), "echo"), (str(other.pid), "hang")}
            one.act("inbound.close", id="127.0.0.1")
            reaches(other, running["id"], "CANCELED")
            until(lambda: not get(one, "peers") and not get(other, "peers"))
