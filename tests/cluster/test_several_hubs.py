"""Several hubs on PostgreSQL and Redis are one hub to their users."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
import requests

from tests.gateway.caller import Caller, Refusal, new_token
from tests.gateway.receiver import Receiver
from tests.support.hubs import MESHGATE, RunningHub, clean_env, free_port, message, until
from tests.support.protocol3 import Socket, frame
from tests.support.servers import Redis

AGENTS = """
import os, time
from meshgate import InputRequired, agent

@agent(project="main")
def helper(turn):
    if turn.text == "ask":
        raise InputRequired("what?")
    yield "first "
    while turn.text.startswith("/") and not os.path.exists(turn.text) and not turn.cancelled.wait(0.01):
        pass
    yield "last"
"""


@pytest.fixture(scope="module")
def shared(postgres):
    with Redis() as redis:
        yield {"storage": postgres.new_database(), "redis_url": redis.url}


@pytest.fixture(scope="module")
def hubs(tmp_path_factory, shared):
    """Only the first has a worker."""
    with contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(RunningHub(tmp_path_factory.mktemp("hub"), agents, **shared))
            for agents in (AGENTS, None, None)
        ]
        yield started
        assert not any("Traceback" in hub.log for hub in started)


def events(response):
    return (
        json.loads(line[6:]) for line in response.iter_lines(chunk_size=None) if line.startswith(b"data: ")
    )


def test_one_roster_and_one_order(hubs):
    project = hubs[0].create_project()
    with Socket(hubs[0]) as alice, Socket(hubs[1]) as bob, Socket(hubs[2]) as carol, Socket(hubs[2]) as twin:
        for socket, name in ((alice, "alice"), (bob, "bob"), (carol, "carol")):
            socket.hello(project, name)
        assert [peer["name"] for peer in carol.claimed["peers"]] == ["alice", "bob"]
        assert twin.hello(project, "alice")["code"] == "name_in_use"
        for _ in range(100):
            alice.put(frame("carol"))
            bob.put(frame("carol"))
        assert [carol.take()["sequence"] for _ in range(200)] == list(range(1, 201))
        assert {sender.get("delivery")["status"] for sender in (alice, bob) for _ in range(100)} == {
            "delivered"
        }


def test_a_task_is_sent_run_streamed_continued_and_cancelled_through_different_hubs(hubs, tmp_path):
    _, second, third = hubs
    said = message("ask")
    task = second.rpc("helper", "SendMessage", {"message": said})["result"]["task"]
    assert third.rpc("helper", "SendMessage", {"message": said})["result"]["task"] == task
    with requests.get(
        f"{second.url}/a2a/helper/tasks/{task['id']}:subscribe", stream=True, timeout=30
    ) as response:
        stream = events(response)
        assert next(stream)["task"] == task
        third.send("helper", str(tmp_path / "never"), taskId=task["id"], wait=False)
        next(event for event in stream if "artifactUpdate" in event)
        third.rpc("helper", "CancelTask", {"id": task["id"]})
        assert [event["statusUpdate"]["status"]["state"] for event in stream] == ["TASK_STATE_CANCELED"]


def test_changes_reach_every_hub(hubs):
    first, second, third = hubs
    made = second.act("inbound.create", name="other", preset="helper", token="secret")["id"]
    token = {"Authorization": "Bearer " + first.act("token.create", name="team", inbounds=[made])["token"]}
    tasks = f"{third.url}/a2a/{made}/tasks"
    until(lambda: requests.get(tasks, headers=token).ok)
    second.act("token.revoke", name="team")
    until(lambda: requests.get(tasks, headers=token).status_code == 401)
    first.act("inbound.disable", id=made)
    until(lambda: requests.get(tasks).status_code == 404)
    assert requests.get(f"{third.url}/a2a/api", headers=first.admin).ok


def test_the_control_api_shows_the_whole(hubs):
    def created():
        return (
            requests.get(f"{hubs[0].url}/a2a/api/metrics", headers=hubs[0].admin).json()["byServer"].get(made)
        )

    made = hubs[0].act("inbound.create", name="counted", preset="helper")["id"]
    for hub in hubs:
        until(lambda: requests.get(f"{hub.url}/a2a/{made}/agent-card.json").ok)  # noqa: B023
        hub.send(made)
    until(lambda: (created() or {}).get("requests") == 3)


def test_a_webhook_is_served_once(hubs):
    with Receiver() as hook:
        configuration = {"taskPushNotificationConfig": {"url": hook.url}}
        hubs[1].rpc("helper", "SendMessage", {"message": message(), "configuration": configuration})
        assert [next(iter(body)) for body in hook.hears("COMPLETED")] == [
            "statusUpdate",
            *["artifactUpdate"] * 3,
            "statusUpdate",
        ]


def test_rate_limits_are_shared(hubs, start_hub, shared, tmp_path):
    made = hubs[0].act("inbound.create", name="limited", preset="helper")["id"]
    token = new_token(hubs[0], inbounds=[made])
    first, second = (start_hub(**shared, requests_per_minute=3) for _ in range(2))
    for hub in (first, second):  # a caller of its own: the other tests have used up the anonymous one's count
        hub.http.headers["Authorization"] = f"Bearer {token}"
    first.send(made, str(tmp_path / "go"), wait=False)
    second.send(made)
    (tmp_path / "go").touch()
    assert [hub.http.get(f"{hub.url}/a2a/{made}/tasks").status_code for hub in (first, second)] == [200, 429]
    assert first.stop() == second.stop() == 0


def test_gunicorn_may_have_several_workers(hubs, start_hub, shared):
    command = [sys.executable, "-m", "gunicorn", "-c", "python:meshgate.server.config", "-w", "2"]
    hub = start_hub(
        "from meshgate import agent\nhi = agent(name='hi')(lambda turn: 'hi')", command=command, **shared
    )
    pids = set()
    until(lambda: pids.add(requests.get(f"{hub.url}/v1/meta").json()["pid"]) or len(pids) == 2, 60)
    for _ in range(10):
        answer = requests.post(f"{hub.url}/a2a/hi/message:send", json={"message": message()})
        assert answer.json()["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert hub.stop() == 0


def test_no_gunicorn_worker_answers_before_the_agents_are_there(start_hub, shared):
    command = [sys.executable, "-m", "gunicorn", "-c", "python:meshgate.server.config", "-w", "3"]
    slow = "import time, meshgate\ntime.sleep(2)\nlate = meshgate.agent(name='late')(lambda turn: 'hi')"
    hub = start_hub(slow, command=command, **shared)
    assert {requests.get(f"{hub.url}/a2a/late/agent-card.json").status_code for _ in range(20)} == {200}
    assert hub.stop() == 0


def test_a_frozen_hub_is_given_up_and_its_task_completes_elsewhere(hubs, start_hub, shared, tmp_path):
    doomed, project = start_hub(**shared), hubs[0].create_project()
    with Socket(doomed, close_timeout=1) as lost, Socket(hubs[1]) as watcher:
        lost.hello(project, "lost")
        watcher.hello(project, "watcher")
        task = doomed.send("helper", str(tmp_path / "go"), wait=False)
        os.kill(doomed.pid, signal.SIGSTOP)
        watcher.send("lost")
        assert watcher.get("delivery", timeout=40)["status"] == "disconnected"
        assert watcher.get("presence_left")["reason"] == "heartbeat_timeout"
        (tmp_path / "go").touch()
        until(lambda: "first last" in str(hubs[2].rpc("helper", "GetTask", {"id": task["id"]})))
        os.kill(doomed.pid, signal.SIGCONT)
        doomed.wait_ready(not_pid=doomed.pid)
    assert doomed.stop() == 0


@pytest.mark.parametrize("setting", ["storage", "redis_url"])
@pytest.mark.parametrize("password", ["hunter2", "hun%zzter2"])
def test_a_wrong_url_stops_the_start_and_hides_the_password(shared, tmp_path, setting, password):
    scheme = shared[setting].partition(":")[0]
    wrong = shared | {setting: f"{scheme}://user:{password}@127.0.0.1:{free_port()}/0"}
    said = refused_start(tmp_path, wrong)
    assert f"`{setting}`" in said
    assert "ter2" not in said


def test_a_missing_extra_is_named(shared, tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ImportError")
    assert "the extra `postgres`" in refused_start(tmp_path, shared, PYTHONPATH=str(tmp_path))


def test_without_redis_a_database_has_one_hub(postgres, start_hub, tmp_path):
    hub = start_hub(storage=postgres.new_database())
    said = refused_start(tmp_path, {"storage": hub.settings["storage"]})
    assert f"pid {hub.pid}" in said
    assert "redis_url" in said


def refused_start(home, settings, **env):
    env = clean_env(**{f"MESHGATE_{key.upper()}": value for key, value in settings.items()}, **env)
    command = [*MESHGATE, "serve", "--port", "0", "--home", home]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def test_callers_on_two_hubs_share_one_queue_and_its_bound(start_hub, postgres, tmp_path):
    with Redis() as redis:
        settings = {"storage": postgres.new_database(), "redis_url": redis.url}
        limits = {"max_concurrent_tasks": 1, "max_queued_tasks": 4}
        first, second = start_hub(AGENTS, **settings, **limits), start_hub(**settings, **limits)
        busy = [Caller(hub, "helper") for hub in (first, second)]
        busy[0].once(busy[0].send(str(tmp_path / "go"), wait=False), "WORKING")
        backlog = [busy[number % 2].send("hi", wait=False) for number in range(4)]
        with pytest.raises(Refusal, match="max_queued_tasks"):
            busy[0].send("hi", wait=False)
        newcomer = Caller(second, "helper", token=new_token(second, inbounds=["helper"]))
        late = newcomer.send("hi", wait=False)
        (tmp_path / "go").touch()
        ends = [newcomer.once(late, "COMPLETED"), *(busy[1].once(task, "COMPLETED") for task in backlog)]
        assert ends == sorted(ends, key=lambda task: task["status"]["timestamp"])


def test_the_only_hub_starts_again_after_dying_with_the_operators_message_unanswered(start_hub, postgres):
    with Redis() as redis:
        hub = start_hub(storage=postgres.new_database(), redis_url=redis.url)
        project = hub.create_project()
        with Socket(hub) as member:
            member.hello(project, "busy")
            hub.act("mesh.join", project=project, name="boss")
            hub.act("mesh.send", project=project, to="busy", text="well?")
            hub.kill()
        hub.start()
        outcomes = hub.http.get(f"{hub.url}/v1/outcomes", params={"ref": f"{project}:1"}).json()["outcomes"]
        assert outcomes == [{"to": "busy", "status": "disconnected"}]
