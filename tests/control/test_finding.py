"""Finding a task, reading its whole story, and seeing the queues: by the commands and the control API."""

import os
import re
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.errors import BadRequest, Conflict
from tests.control.common import by_id, get, hanging, invoke, post, reaches, text, value
from tests.panel.common import MORE_AGENTS, bearer
from tests.support.hubs import RunningHub, need, until

AGENTS = f"""
import os, time
from meshgate import agent
{MORE_AGENTS}

@agent(project="main")
def echo(turn):
    return turn.text

@agent(concurrency=1)
def stubborn(turn):
    yield "begun"
    while not os.path.exists(turn.text):
        time.sleep(0.02)

@agent
def hang(turn):
    turn.cancelled.wait(100)
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("hub"), AGENTS) as hub:
        yield hub


def test_a_task_s_tree_logs_and_question(hub):
    task = hub.send(
        "approve", "order \x1b[31m9", wait=False, headers=bearer(hub, "shop", inbounds=["approve"])
    )
    until(lambda: get(hub, "attention")["questions"])
    shown = text(hub, "task", "get", task["id"][-8:], "--tree", "--logs")
    tree = r"approve  working.*\n  \| .* WARNING .*checking order \\x1b\[31m9\n"
    tree += r"  \w{8}  check  completed\n    \| .*looks fine"
    assert re.search(tree, shown) and "\x1b" not in shown
    assert re.search(
        r"step +\S*price\n.* child \w{8} completed +check\n(.*\n)*.* question group:finance +Pay", shown
    )
    assert "looks fine" not in text(hub, "task", "get", task["id"], "--tree")
    text(hub, "task", "answer", task["id"][-8:], "yes")
    assert reaches(hub, task["id"], "COMPLETED")["artifacts"][0]["parts"] == [{"text": "admin said yes"}]
    with pytest.raises(Conflict, match="no longer open"):
        text(hub, "task", "answer", task["id"], "no")
    assert sorted(one["preset"] for one in value(hub, "tasks", "--caller", "shop")) == ["approve", "check"]


def test_a_search_says_how_far_it_looked_and_goes_on_from_there(hub):
    ann = bearer(hub, "ann", inbounds=["echo"])
    sent = [
        hub.send("echo", f"{'Needle' if number % 2 else 'hay'} {number}", headers=ann) for number in range(7)
    ]
    hub.send("echo", "needle of another caller")
    found, onward = [], []
    while True:
        result = invoke(hub, "tasks", "--caller", "ann", "--search", "NEEDLE", "--limit", 2, *onward)
        found += re.findall(r"^[0-9a-f-]{36}", result.stdout, re.MULTILINE)
        if not (more := re.search(r"add (--before) (\d+)", result.stderr)):
            break
        onward = more.groups()
    assert found == [one["id"] for one in sent[5::-2]] and onward


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["completed", "rejected", "working"]), unique=True), st.integers(1, 5))
def test_pages_of_any_filter_add_up_to_its_total(hub, states, limit):
    hub.send("wordy", "no")
    query = {"taskState": ",".join(states), "taskServerId": "wordy"}
    seen, offset = [], 0
    while offset is not None:
        page = get(hub, "tasks", taskLimit=limit, taskOffset=offset, **query)
        seen, offset = seen + [one["taskId"] for one in page["tasks"]], page["taskNextOffset"]
    assert len(seen) == len(set(seen)) == page["taskTotal"]
    assert bool(seen) == (not states or "rejected" in states)


def test_queues_and_abandoned_turns_in_status_doctor_and_the_metrics(hub, tmp_path):
    def metric(name):
        return float(
            re.search(rf"^meshgate_{name} (.*)", hub.http.get(url, headers=hub.admin).text, re.MULTILINE)[1]
        )

    gate, url = tmp_path / "gate", f"{hub.url}/metrics"
    running = hanging(hub, "stubborn", text=str(gate))
    until(lambda: get(hub, "task", id=running["id"])["artifacts"])
    waiting = [hub.send("stubborn", str(gate), wait=False) for _ in range(3)]
    assert re.search(r"^stubborn +3 +0:00:\d\d +1$", text(hub, "status"), re.MULTILINE)
    assert re.search(r"^digest +0 8 1 1 \* \(Europe/Berlin\)", text(hub, "status"), re.MULTILINE)
    assert re.search(r"ok +queues +3 waiting; the oldest for 0:00:\d\d, for stubborn", text(hub, "doctor"))
    assert (metric('queue_depth{preset="stubborn"}'), get(hub, taskState="submitted")["taskTotal"]) == (3, 3)
    assert metric('queue_oldest_wait_seconds{preset="stubborn"}') > 0

    for task in (*waiting, running):
        hub.act("task.cancel", id=task["id"])
    until(lambda: metric("abandoned_turns") == 1)
    assert "Stopped turns that still run: 1." in text(hub, "doctor")
    assert get(hub, "task", id=waiting[0]["id"])["waitedMs"] > get(hub, "task", id=running["id"])["waitedMs"]
    gate.touch()
    until(lambda: metric("abandoned_turns") == 0)
    assert by_id(get(hub, "queues"), "stubborn", "preset")["waiting"] == 0


def test_a_command_closes_no_session_but_the_one_that_is_meant(hub):
    mine, theirs = (
        hanging(hub, contextId="default", headers=bearer(hub, name, inbounds=["hang"]))
        for name in ("me", "them")
    )
    with pytest.raises(Conflict, match=r"--session: several callers use that context.*\(them, hang\)"):
        text(hub, "session", "close", "default")
    text(hub, "session", "close", "default", "--session", get(hub, "task", id=mine["id"])["sessionId"])
    states = [get(hub, "task", id=one["id"])["state"] for one in (mine, theirs)]
    assert states == ["TASK_STATE_CANCELED", "TASK_STATE_WORKING"]
    assert "canceled 1 of" in text(hub, "caller", "close", "them")


def test_a_request_id_makes_an_action_safe_to_send_twice(hub):
    first, second = (
        post(hub, "token.create", name="twice", worker=True, requestId="r1").json() for _ in "12"
    )
    assert "token" in first and (second["ok"], second["repeated"], "token" in second) == (True, True, False)
    assert post(hub, "token.create", name="twice", worker=True, requestId="r2").status_code == 409
    assert "token" in post(hub, "token.create", name="other", worker=True, requestId="r1").json()


def test_a_refusal_names_the_option(hub):
    with pytest.raises(BadRequest, match=r"^--token-env: '1x' cannot name"):
        text(hub, "inbound", "update", "echo", "--token-env", "1x")
    with pytest.raises(BadRequest, match=r"^--state: give one of"):
        text(hub, "tasks", "--state", "gone")
    with pytest.raises(BadRequest, match=r"^NAME: must have at most 100 characters"):
        text(hub, "inbound", "create", "n" * 101)


@pytest.mark.parametrize(("inbound", "answer"), [("echo", "hello"), ("orders", "card  False")])
def test_the_panel_s_lines_to_copy_run(hub, inbound, answer):
    need("curl")
    page = hub.http.get(f"{hub.url}/panel/connect?id={inbound}", headers=hub.admin).text
    ways = {
        way: unescape(lines)
        for way, lines in re.findall(r'<article[^>]*data-key="(.*?)".*?<pre>(.*?)</pre>', page, re.DOTALL)
    }
    assert f"{hub.url}/mcp?inbound={inbound}" in ways.pop("MCP")
    assert len(ways) == 5 + (inbound == "echo")
    env = hub.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for way, lines in ways.items():
        done = subprocess.run(
            [sys.executable if way == "Python" else "sh", "-c", lines],
            env=env,
            capture_output=True,
            text=True,
        )
        assert answer in done.stdout and "error" not in done.stdout, (way, done)
