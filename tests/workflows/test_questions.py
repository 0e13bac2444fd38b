"""Questions that a second person answers."""

import json

import pytest

from tests.gateway.caller import Caller, said, session, state, text
from tests.support.hubs import RunningHub, until

AGENTS = """
from meshgate import agent
from meshgate.errors import MeshgateError, Timeout

@agent(durable=True)
def refund(turn):
    timeout = turn.metadata.get("timeout")
    try:
        answer = turn.question("Refund\\x1b[2J this?", to=turn.text.split(), timeout=timeout)
    except Timeout:
        return "nobody answered"
    except MeshgateError as error:
        return str(error)
    return f"{answer.by.name} said {answer.text}"

@agent(durable=True)
def hoard(turn):
    def make(size):
        made.append(size)
        return "x" * size

    made = []
    total = sum(len(turn.step(make, size)) for size in turn.metadata["sizes"])
    turn.question("Go on?")
    return f"{total} in all, {len(made)} made again"
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory, new_storage):
    with RunningHub(tmp_path_factory.mktemp("questions"), AGENTS, storage=new_storage()) as running:
        scopes = {
            "dana": {"answer": True},
            "erik": {"answer": True, "groups": ["finance"]},
            "shop": {"inbounds": ["refund"], "groups": ["finance"]},
        }
        running.tokens = {
            name: running.act("token.create", name=name, **one)["token"] for name, one in scopes.items()
        }
        yield running


on_one_store = pytest.mark.parametrize("new_storage", ["sqlite"], indirect=True)


def request(hub, name, path="", body=None):
    headers = {"Authorization": f"Bearer {hub.tokens[name]}"} if name else {}
    return hub.http.request(
        "POST" if body else "GET", f"{hub.url}/v1/questions{path}", json=body, headers=headers
    )


def listed(hub, name, task):
    return [one for one in request(hub, name).json()["questions"] if one["taskId"] == task["id"]]


def test_only_those_named_can_see_and_answer_it_and_only_once(hub):
    shop = Caller(hub, "refund", token=hub.tokens["shop"])
    task = shop.send("group:finance", wait=False)
    [question] = until(lambda: listed(hub, "erik", task))
    assert question.keys() == {"id", "taskId", "agent", "text", "askedAt"}
    assert state(shop.get(task)) == "WORKING"
    for name in ("dana", "shop", None):  # the task's own caller is in the group too
        assert not listed(hub, name, task)
        assert request(hub, name, f"/{question['id']}", {"text": "yes"}).status_code == 404
    assert request(hub, "erik", f"/{question['id']}", {"txt": "yes"}).status_code == 400
    assert request(hub, "erik", f"/{question['id']}", {"text": "yes"}).ok
    late = request(hub, "erik", f"/{question['id']}", {"text": "no"})
    assert (late.status_code, "answered by erik" in late.text) == (409, True)
    assert text(shop.once(task, "COMPLETED")) == "erik said yes"


@pytest.mark.parametrize("sizes", [[1] * 32, [1] * 33, [1, 5000]], ids=["short", "long", "large"])
def test_an_answer_replays_the_whole_journal_whether_it_is_sent_or_fetched(hub, sizes):
    asked = hub.send("hoard", metadata={"sizes": sizes})
    assert text(hub.send("hoard", "yes", taskId=asked["id"])) == f"{sum(sizes)} in all, 0 made again"


@on_one_store
def test_the_commands_list_and_answer(hub):
    task, env = hub.send("refund", "dana", wait=False), hub.env | {"MESHGATE_TOKEN": hub.tokens["dana"]}
    [question] = until(lambda: listed(hub, "dana", task))
    shown = hub.cli("questions", env=env).stdout
    assert question["id"] in shown and r"Refund\x1b[2J this?" in shown
    assert json.loads(hub.cli("questions", "--json", env=env).stdout) == [question]
    assert hub.cli("answer", question["id"], "fine", env=env).returncode == 0
    assert text(Caller(hub, "refund").once(task, "COMPLETED")) == "dana said fine"


def test_an_answer_after_a_timeout_or_a_cancel_is_late(hub):
    caller = Caller(hub, "refund")
    assert text(caller.send("dana", metadata={"timeout": 0.2})) == "nobody answered"
    task = caller.send("dana", wait=False)
    [question] = until(lambda: listed(hub, "dana", task))
    assert "canceled" in said(caller.cancel(task))
    assert request(hub, "dana", f"/{question['id']}", {"text": "yes"}).status_code == 409
    assert not listed(hub, "dana", task)


def test_a_name_is_resolved_when_the_question_is_asked(hub):
    assert "Did you mean 'dana'?" in text(hub.send("refund", "dena"))
    hub.tokens["temp"] = hub.act("token.create", name="temp", answer=True)["token"]
    task = hub.send("refund", "temp", wait=False)
    until(lambda: listed(hub, "temp", task))
    hub.act("token.revoke", name="temp")
    assert request(hub, "temp").status_code == 401
    hub.tokens["temp"] = hub.act("token.create", name="temp", answer=True)["token"]
    assert not listed(hub, "temp", task)


@on_one_store
def test_a_stranger_cannot_guess_at_ids_for_long(hub):
    stranger = session("127.0.5.5", headers={"Via": "1.1 proxy"})
    tries = [stranger.post(f"{hub.url}/v1/questions/q", json={"text": "yes"}).status_code for _ in range(121)]
    assert tries == [404] * 120 + [429]
