"""With the default settings, work is refused at the door or else finished."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshgate import Hub
from meshgate.errors import MessageRejected
from tests.gateway.caller import Caller, Flag, Refusal, new_token, read, said, state, text
from tests.support.hubs import MESHGATE, RunningHub, message, until

AGENTS = """
import os, time
from meshgate import InputRequired, agent

def wait_for(turn):
    while turn.text.startswith("/") and not os.path.exists(turn.text) and not turn.cancelled.wait(0.01):
        pass

@agent
def slow(turn):
    time.sleep(0.2)
    return turn.text

@agent
def wide(turn):
    wait_for(turn)
    if turn.text == "ask":
        raise InputRequired("Sure?")
    return turn.text

started = []

@agent(concurrency=1, project="main")
def narrow(turn):
    wait_for(turn)
    started.append(turn.text)
    return str(len(started))

def chatter(turn):
    turn.tools["a2a_message"](text="and you?", target={"type": "project"})

for name in "abc":
    agent(name=name, project="loud")(lambda turn: chatter(turn))
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("queues"), AGENTS) as running:
        yield running


@pytest.fixture
def gate(tmp_path):
    yield (flag := Flag(tmp_path / "gate"))
    flag.set()


def callers(hub, inbound, count):
    return [Caller(hub, inbound, token=new_token(hub, inbounds=[inbound])) for _ in range(count)]


def test_a_batch_of_500_from_50_threads_is_all_answered(hub):
    def ten(first):
        caller = Caller(hub, "slow")
        return [text(caller.send(str(number))) for number in range(first, first + 10)]

    with ThreadPoolExecutor(50) as pool:
        answers = [answer for some in pool.map(ten, range(0, 500, 10)) for answer in some]
    assert answers == [str(number) for number in range(500)]


def test_one_callers_long_conversation_does_not_hold_up_another(hub, gate):
    first, second = callers(hub, "wide", 2)
    waiting = [first.send(str(gate), wait=False, contextId="long") for _ in range(40)]
    assert text(second.send("mine", contextId="long")) == "mine"
    gate.set()
    first.once(waiting[-1], "COMPLETED")


def test_a_new_caller_gets_the_next_free_slot(hub, gate):
    *others, newcomer = callers(hub, "narrow", 3)
    holder = others[0].send(str(gate), wait=False)
    others[0].once(holder, "WORKING")
    backlog = [[one.send("later", wait=False) for _ in range(20)] for one in others]
    late = newcomer.send("mine", wait=False)
    gate.set()
    base = int(text(others[0].once(holder, "COMPLETED")))
    places = [
        [int(text(one.once(task, "COMPLETED"))) - base for task in own]
        for one, own in zip(others, backlog, strict=True)
    ]
    assert int(text(newcomer.get(late))) - base <= 2  # after the one other caller who has had no turn
    assert all(own == sorted(own) for own in places)
    assert all(abs(ours - theirs) <= 2 for ours, theirs in zip(*places, strict=True))


def test_members_share_an_agent_in_turn(hub, gate):
    with Hub(hub.url) as client, client.join("main", "flood") as flood, client.join("main", "quiet") as quiet:
        flood.send("narrow", str(gate))
        for _ in range(30):
            flood.send("narrow", "more")
        quiet.send("narrow", "once", queue=True)
        gate.set()
        assert int(quiet.receive(20).text) == int(flood.receive(20).text) + 1


def test_strangers_together_have_32_places_and_a_refusal_stores_nothing(hub, gate):
    inbound = hub.act("inbound.create", name="open", preset="narrow", public=True)["id"]
    strangers = [
        Caller(hub, inbound, source=f"127.0.0.{last}", headers={"Via": "proxy"}) for last in (21, 22)
    ]
    strangers[0].once(strangers[0].send(str(gate), wait=False), "WORKING")
    for number in range(32):
        strangers[number % 2].send("hi", wait=False)
    with pytest.raises(Refusal) as caught:
        strangers[0].send("x" * 1_000_000)
    assert (caught.value.status, caught.value.response.headers["Retry-After"]) == (429, "2")
    assert read(hub, "tasks", taskServerId=inbound)["taskTotal"] == 33
    assert state(Caller(hub, inbound).send("known", wait=False)) == "SUBMITTED"


def test_the_bound_is_for_each_caller_on_a2a_and_on_the_mesh(start_hub, gate):
    hub = start_hub(AGENTS, max_queued_tasks=3)
    full, other = callers(hub, "narrow", 2)
    full.once(full.send(str(gate), wait=False), "WORKING")
    tasks = [full.send("hi", wait=False, messageId=str(number)) for number in range(3)]
    with pytest.raises(Refusal, match="max_queued_tasks"):
        full.send("hi", wait=False)
    assert full.send("hi", wait=False, messageId="0")["id"] == tasks[0]["id"]
    assert state(other.send("hi", wait=False)) == "SUBMITTED"
    with Hub(hub.url) as client, client.join("main", "flood") as flood, client.join("main", "quiet") as quiet:
        for _ in range(3):
            flood.send("narrow", "more")
        with pytest.raises(MessageRejected, match="max_queued_tasks"):
            flood.send("narrow", "refused")
        assert "refused" not in [one.text for one in flood.history()]
        quiet.send("narrow", "once", queue=True)
        gate.set()
        assert quiet.receive(20).state == "TASK_STATE_COMPLETED"


def test_tasks_wait_for_a_worker_say_so_and_outlast_a_restart(start_hub, new_storage):
    hub = start_hub(AGENTS, storage=new_storage())
    caller = Caller(hub, "wide")
    asked, agents = caller.send("ask"), hub.settings.pop("agents")
    hub.stop()
    hub.start()
    caller = Caller(hub, "wide")
    waiting = [caller.send("yes", wait=False, taskId=asked["id"]), caller.send("new", wait=False)]
    until(lambda: all("Waiting for a worker" in str(caller.get(task)["status"]) for task in waiting))
    hub.kill()
    hub.settings["agents"] = agents
    hub.start()
    assert [text(Caller(hub, "wide").once(task, "COMPLETED")) for task in waiting] == ["yes", "new"]


def test_a_task_fails_once_no_worker_has_come_for_wait_for_worker_ms(start_hub, tmp_path):
    hub = start_hub(wait_for_worker_ms=500)
    (tmp_path / "agents.py").write_text(AGENTS)
    with subprocess.Popen([*MESHGATE, "worker", tmp_path / "agents.py"], env=hub.env) as worker:
        until(lambda: read(hub, "workers"))
        worker.terminate()
    task = Caller(hub, "wide").send("hi")
    assert (state(task), "wait_for_worker_ms" in said(task)) == ("FAILED", True)


def test_a_turn_is_not_timed_out_for_the_time_that_the_hub_stood_still(start_hub, gate):
    hub = start_hub(AGENTS, inbound_timeout_ms=2500)
    caller = Caller(hub, "wide")
    task = caller.once(caller.send(str(gate), wait=False), "WORKING")
    os.kill(hub.pid, signal.SIGSTOP)
    try:
        with pytest.raises(OSError):
            hub.http.get(f"{hub.url}/healthz", timeout=3)
    finally:
        os.kill(hub.pid, signal.SIGCONT)
    assert text(caller.send("meanwhile")) == "meanwhile"
    gate.set()
    assert text(caller.once(task, "COMPLETED")) == str(gate)


def test_one_message_sets_off_a_bounded_number_of_turns_and_its_sender_is_told(hub):
    hub.http.post(f"{hub.url}/v1/messages", json={"project": "loud", "from": "human", "text": "hello"})

    def told():
        found = hub.http.get(
            f"{hub.url}/v1/history", params={"project": "loud", "q": "has set off 500 turns"}
        )
        return found.json()["messages"]

    assert len(until(told, 90)) == 1
    until(lambda: not any(one["activeCount"] for one in read(hub, "sessions")["sessions"]), 90)
    assert sum(read(hub, "tasks", taskServerId=f"mesh:{name}")["taskTotal"] for name in "abc") == 503
    assert hub.log.count("has set off") == 1


def test_a_large_broadcast_is_stored_once_and_each_agent_gets_it_whole(start_hub):
    hub = start_hub(
        """
        from meshgate import agent
        for number in range(20):
            agent(name=f"a{number}", project="main")(
                lambda turn: f"{len(turn.text)} {[len(said.text) for said in turn.history][:1]}"
            )
        """
    )
    with Hub(hub.url) as client, client.join("main", "me") as me:
        me.broadcast(os.urandom(500_000).hex())
        assert [me.receive(30).text for _ in range(20)] == ["1000000 []"] * 20
        assert me.ask("a0", "more").text == "4 [1000000]"
    hub.stop()
    assert (hub.home / "meshgate.sqlite").stat().st_size < 5_000_000


@pytest.mark.parametrize(("options", "retry_after"), [("", "1"), ("dedupe=False", None)])
def test_a_stopping_hub_invites_a_resend_only_if_it_would_recognise_it(start_hub, gate, options, retry_after):
    hub = start_hub(AGENTS.replace("@agent\ndef wide", f"@agent({options})\ndef wide"))
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(Caller(hub, "wide").request, "SendMessage", {"message": message(str(gate))})
        until(lambda: read(hub, "tasks")["taskTotal"])
        os.kill(hub.pid, signal.SIGTERM)
        assert (sent.result().status_code, sent.result().headers.get("Retry-After")) == (503, retry_after)
