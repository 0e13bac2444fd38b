"""One caller never sees another's, by any path between agents."""

import json
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate import Hub
from tests.gateway.caller import Caller, new_token, read, state, text
from tests.support.hubs import RunningHub, until

AGENTS = """
import json
from meshgate import InputRequired, agent

def all_it_sees(turn):
    kept = turn.session.setdefault("kept", [])
    kept.append(turn.text)
    (turn.workdir / turn.message_id).write_text(turn.text)
    memory = framework.setdefault(turn.session_id, [])
    memory.append(turn.text)
    seen = [said.text[:40] for said in turn.history] + kept + memory + [one.text for one in turn.inbox()]
    seen += [path.read_text() for path in turn.workdir.iterdir()]
    if "a2a_history" in turn.tools:
        seen.append(str(turn.tools["a2a_history"]()))
    with open(__file__ + ".seen", "a") as notes:
        notes.write(json.dumps([turn.caller.name, turn.text, seen]) + "\\n")
    return turn.text

framework = {}
memo = agent(name="memo", project="main")(lambda turn: all_it_sees(turn))
loner = agent(name="loner", project="main", isolated=True)(lambda turn: all_it_sees(turn))
outsider = agent(name="outsider")(lambda turn: all_it_sees(turn))

def relay(turn):
    secret, way, callee = turn.text.split()
    all_it_sees(turn)
    onward = f"{secret} ask memo" if callee == "middle" else secret
    if way == "ask":
        return turn.ask(callee, onward).text
    if way == "start":
        return turn.start(callee, onward).result().text
    if way == "tool":
        return str(turn.tools["a2a__far__chat"](prompt=secret))
    callee = "memo" if callee in ("outsider", "far") else callee
    turn.tools["a2a_message"](text=onward, target={"type": "agent", "name": callee})
    return secret

front = agent(name="front", project="main")(lambda turn: relay(turn))
lone_front = agent(name="lone_front", project="main", isolated=True)(lambda turn: relay(turn))
middle = agent(name="middle", project="main")(lambda turn: relay(turn))

@agent
def far_side(turn):
    return " ".join([said.text[:40] for said in turn.history if said.role == "user"] + [turn.text])

@agent(project="gone")
def diary(turn):
    if turn.text == "ask":
        raise InputRequired("What?")
    return json.dumps([turn.session_id, [said.text for said in turn.history]])
"""
NAMES = ("hr", "sales", "legal")
INBOUNDS = ("front", "lone_front", "bridge")
STEPS = st.tuples(
    st.sampled_from(NAMES),
    st.sampled_from(INBOUNDS),
    st.sampled_from(["1", "default", "main"]),
    st.sampled_from(["ask", "start", "tell", "tool"]),
    st.sampled_from(["memo", "loner", "outsider", "middle", "far"]),
)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("privacy"), AGENTS) as running:
        running.act("outbound.create", name="far", agentCardUrl=f"{running.url}/a2a/far_side/agent-card.json")
        bridge = running.act("inbound.create", name="bridge", preset="mesh:main/front")["id"]
        ids = {"bridge": bridge, "front": "front", "lone_front": "lone_front"}
        running.callers = {}
        for name in NAMES:
            token = running.act("token.create", name=name, inbounds=list(ids.values()))["token"]
            for inbound in INBOUNDS:  # through a proxy, so that its token alone says what it may do
                running.callers[name, inbound] = Caller(
                    running, ids[inbound], token=token, headers={"Via": "proxy"}
                )
        yield running


def others(name, seen):
    return [other for other in NAMES if other != name and f"{other}-secret" in seen]


@settings(max_examples=25)
@given(st.lists(STEPS, min_size=2, max_size=6))
def test_callers_who_choose_the_same_contexts_see_nothing_of_each_other(hub, steps):
    for name, inbound, context, way, callee in steps:
        caller, secret = hub.callers[name, inbound], f"{name}-secret-{uuid.uuid4().hex[:6]}"
        task = caller.send(f"{secret} {way} {callee}", contextId=context)
        assert (state(task), secret in text(task)) == ("COMPLETED", True), task
        assert not others(name, json.dumps([task, caller.list(includeArtifacts=True, contextId=context)]))
    until(lambda: not any(read(hub, "tasks", taskState=one)["taskTotal"] for one in ("submitted", "working")))
    notes = [json.loads(line) for line in (hub.folder / "agents.py.seen").read_text().splitlines()]
    assert len(notes) >= len(steps)
    for name, asked, seen in notes:
        assert asked.startswith(name) and not others(name, str(seen))
    assert hub.http.get(f"{hub.url}/v1/history?project=main").json()["messages"] == []


def test_a_child_is_hidden_even_from_its_parents_caller(hub):
    caller = hub.callers["hr", "front"]
    caller.send("hr-secret-child start memo")
    child = next(one for one in read(hub, "tasks")["tasks"] if one.get("preset") == "memo")
    for asking in (caller, Caller(hub, "memo"), Caller(hub, "memo", token=new_token(hub, inbounds=["memo"]))):
        assert asking.request("GetTask", {"id": child["taskId"]}).json()["error"]["code"] == -32001


def test_a_project_that_is_made_again_has_nothing_of_the_old_one(start_hub):
    hub = start_hub(AGENTS)
    with Hub(hub.url) as client, client.join("gone", "old") as old:
        first_id, _ = json.loads(old.ask("diary", "old secret").text)
        assert old.ask("diary", "ask").state == "TASK_STATE_INPUT_REQUIRED"
    agents = hub.settings.pop("agents")
    hub.stop()
    hub.start()
    hub.act("project.delete", name="gone")
    assert (read(hub, "tasks")["taskTotal"], read(hub, "sessions")["sessions"]) == (0, [])
    hub.stop()
    hub.settings["agents"] = agents
    hub.start()
    with Hub(hub.url) as client, client.join("gone", "new") as new:
        second_id, history = json.loads(new.ask("diary", "hello").text)
    assert (second_id != first_id, history) == (True, [])
