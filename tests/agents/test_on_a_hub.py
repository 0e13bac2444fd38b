"""Agents on a real hub, through `temporary_hub`."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from meshgate import File, InputRequired, Rejected, Reply, TaskFailed, agent, chat_agent
from meshgate.agents.runtime.outbox import Outbox
from meshgate.errors import Canceled, SetupError, Timeout
from meshgate.testing import temporary_hub
from meshgate.wire.a2a import TRACE_EXTENSION
from tests.agents.models import ModelServer, calls, says
from tests.support.hubs import message, until

scripts = {}


@agent(project="main", concurrency=2)
def actor(turn):
    """Does what the test has filed under the text."""
    return scripts[turn.text](turn)


@agent(project="main")
def shout(turn):
    if turn.text == "no":
        raise Rejected("I will not.")
    yield turn.text.upper()
    yield from (File(file.name, file.content.upper()) for file in turn.files)


@agent(timeout=0.3)
def endless(turn):
    threading.Event().wait()


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def hub(model):
    tiny = chat_agent(model="tiny", base_url=model.url, project="main")
    with temporary_hub(actor, shout, endless, tiny) as hub:
        yield hub


def act(hub, action, **fields):
    return json.loads(hub.api.post("/a2a/api", {"action": action} | fields))


def cue(function):
    scripts[text := f"script {len(scripts)}"] = function
    return text


def play(hub, function, **options):
    return hub.remote(actor).send(cue(function), **options)


def test_a_hub_with_no_agents_and_a_hub_that_cannot_start():
    with temporary_hub() as hub:
        assert hub.projects() == []
    assert not hub.home.exists()
    with pytest.raises(SetupError, match="storage must be"), temporary_hub(storage="floppy"):
        pass


def test_the_turn_says_where_it_came_from(hub):
    def tell(turn):
        return [
            turn.task_id,
            turn.context_id,
            turn.message_id,
            turn.skill,
            turn.attempt,
            turn.data,
            turn.on_mesh,
        ]

    result = play(hub, tell, message_id="m1", data={"a": 1})
    assert result.data == [[result.task_id, result.context_id, "m1", "chat", 1, [{"a": 1}], False]]


def test_a_long_stream_arrives_whole(hub):
    chunks = hub.remote(actor).stream(cue(lambda turn: (f"{n} " for n in range(10_000))))
    assert "".join(chunks) == "".join(f"{n} " for n in range(10_000))


def test_two_questions_then_history_and_session(hub):
    def interview(turn):
        turn.session["calls"] = turn.session.get("calls", 0) + 1
        turn.state["asked"] = turn.state.get("asked", 0) + 1
        if turn.state["asked"] < 3:
            raise InputRequired(f"Question {turn.state['asked']}?")
        return "Thanks."

    def recall(turn):
        return [turn.session.get("calls"), [said.text for said in turn.history]]

    text, remote = cue(interview), hub.remote(actor)
    first = remote.send(text)
    assert [remote.send(text, task_id=first.task_id).text for _ in range(2)] == ["Question 2?", "Thanks."]
    history = [text, "Question 1?", text, "Question 2?", text, "Thanks."]
    assert play(hub, recall, context_id=first.context_id).data == [[3, history]]
    act(hub, "session.close", id=first.context_id)
    [[calls_seen, later]] = play(hub, recall, context_id=first.context_id).data
    assert (calls_seen, later[:6]) == (None, history)


def test_functions_that_ignore_cancel_take_nobodys_slot_and_change_nothing(hub):
    began, release, ended = [], threading.Event(), []

    def deaf(turn):
        began.append(turn.task_id)
        release.wait()
        ended.append(turn.cancelled.is_set())
        return 1 / (began.index(turn.task_id) % 2) and "late"

    remote, tasks = hub.remote(actor), []
    for _ in range(4):
        tasks.append(play(hub, deaf, wait=False).task_id)
        until(lambda: began == tasks)
        assert remote.cancel(tasks[-1]).state == "TASK_STATE_CANCELED"
    assert play(hub, lambda turn: "free").text == "free"
    release.set()
    until(lambda: ended == [True] * 4)
    for task in tasks:
        with pytest.raises(TaskFailed, match="CANCELED"):
            remote.get(task).check()


def test_a_function_that_sleeps_for_ever_meets_its_deadline(hub):
    with pytest.raises(TaskFailed, match=r"0\.3"):
        hub.remote(endless).send("hi")


def test_silence_fails_a_task(hub):
    with pytest.raises(TaskFailed, match="agent produced no reply"):
        play(hub, lambda turn: None)


def test_ask_from_several_threads_with_files(hub):
    def fan_out(turn):
        def ask(word):
            answer = turn.ask("shout", word, files=[File("a.txt", word)])
            return answer.text + answer.files[0].content.decode()

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(ask, "abcdefgh"))

    assert play(hub, fan_out).data == [[letter * 2 for letter in "ABCDEFGH"]]


def test_ask_raises_when_the_other_fails_or_is_silent(hub):
    def ask(turn):
        with pytest.raises(TaskFailed, match="I will not"):
            turn.ask("shout", "no")
        with pytest.raises(Timeout, match="mute did not answer"):
            turn.ask("mute", "hello?", timeout=0.2)
        return "both raised"

    with hub.join("main", "mute"):
        assert play(hub, ask).text == "both raised"


@pytest.mark.parametrize("stop_is_late", [False, True])
def test_ask_ends_with_its_task(hub, monkeypatch, stop_is_late):
    ended = threading.Event()
    if stop_is_late:  # so the answer about the cancelled child comes first
        monkeypatch.setattr(Outbox, "stop", lambda *_: None)

    def ask(turn):
        with pytest.raises(Canceled):
            turn.ask("slow", "hello?")
        ended.set()

    with hub.join("main", "slow") as slow:
        task = play(hub, ask, wait=False).task_id
        slow.receive(15)
        hub.remote(actor).cancel(task)
        assert ended.wait(10)


def test_the_inbox_gives_each_message_once_and_the_result_answers_all(hub):
    began = threading.Event()

    def gather(turn):
        began.set()
        texts = []
        until(lambda: texts.extend(one.text for one in turn.inbox()) or len(texts) == 2)
        return [turn.sender, turn.metadata["project"], texts, turn.inbox()]

    with hub.join("main", "busy") as me:
        sent = [me.send("actor", cue(gather))]
        assert began.wait(15)
        sent += [me.send("actor", "one"), me.send("actor", "two")]
        replies = [me.receive(15) for _ in sent]
    assert {reply.reply_to for reply in replies} == {one.ref for one in sent}
    assert [json.loads(reply.text) for reply in replies] == [["busy", "main", ["one", "two"], []]] * 3


def test_the_mesh_tools(hub):
    def use(turn):
        (turn.workdir / "note.txt").write_text("noted")
        send, target = turn.tools["a2a_message"], {"type": "agent", "name": "reader"}
        send(target=target, text="For you.", attachments=["note.txt"])
        refused = send.answer({"target": target, "text": "And this.", "attachments": [__file__]})
        return [
            turn.tools["a2a_peers"]().split(),
            json.loads(turn.tools["a2a_history"](limit=1))["text"],
            refused,
        ]

    with hub.join("main", "reader") as reader:
        [[peers, last, refused]] = play(hub, use).data
        assert reader.receive(15).files[0].content == b"noted"
    assert ({"reader", "shout"} <= set(peers), "actor" in peers, last) == (True, False, "For you.")
    assert "outside the folders" in refused


def test_a_remote_skill_is_a_tool_and_its_calls_are_traced(hub):
    outbound = act(hub, "outbound.create", name="far", agentCardUrl=f"{hub.url}/a2a/shout/agent-card.json")
    act(hub, "inbound.update", id="actor", trace=True)
    text = cue(lambda turn: turn.tools["a2a__far__chat"](prompt="hi", data={"token": "hush"}))
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message(text)}}
    headers = {"A2A-Extensions": TRACE_EXTENSION, "A2A-Version": "1.0"}
    task = requests.post(f"{hub.url}/a2a/actor", json=body, headers=headers, timeout=60).json()["result"][
        "task"
    ]
    act(hub, "outbound.remove", id=outbound["id"])
    assert task["artifacts"][0]["parts"][0]["text"] == "HI"
    start, end = task["metadata"][TRACE_EXTENSION]
    assert start["argsPreview"] == '{"prompt": "hi", "data": {"token": "[hidden]"}}'
    assert (end["callId"], end["tool"], end["status"]) == (start["callId"], "a2a__far__chat", "ok")


def test_a_chat_model_reads_what_arrives_mid_turn(hub, model):
    with hub.join("main", "hasty") as me:

        def interrupt():
            me.send("tiny", "Make it green.").wait(15)
            return calls(("a2a_peers", {}))

        model.answers += [interrupt, says("Green it is.")]
        assert (
            me.ask("tiny", "Paint it.", files=[File("plan.txt", "walls")], timeout=60).text == "Green it is."
        )
    _, first, _, peers, second = (one["content"] for one in model.requests[1]["messages"])
    envelope, plan = map(json.loads, first.splitlines())
    assert (envelope["from"], envelope["text"], plan["content"]) == ("hasty", "Paint it.", "walls")
    assert ("hasty" in peers, json.loads(second)["text"]) == (True, "Make it green.")


class Odd(Rejected):
    state = "sideways"


def save(turn, **state):
    turn.state.update(state)
    turn.save()


UNSENDABLE = {
    "wide progress": (lambda turn: turn.progress("字" * 24_000_000), "more than 67,108,864 bytes"),
    "escaped progress": (lambda turn: turn.progress("\0" * 12_000_000), "more than 67,108,864 bytes"),
    "long number": (lambda turn: {"n": -(10**4299)}, "cannot read|not JSON"),
    "long number in a reply": (lambda turn: Reply([-(10**4299)]), "cannot read|not JSON"),
    "long number in the state": (lambda turn: save(turn, n=-(10**4299)), "turn.state"),
    "odd state": (lambda turn: (_ for _ in ()).throw(Odd("x")), "whose state ends no turn"),
}


@pytest.mark.parametrize(("function", "why"), UNSENDABLE.values(), ids=UNSENDABLE)
def test_output_that_cannot_be_sent_fails_its_own_task_and_no_other(hub, function, why):
    release = threading.Event()
    neighbour = play(hub, lambda turn: release.wait(30) and "unharmed", wait=False)
    with pytest.raises(TaskFailed, match=why):
        play(hub, function)
    release.set()
    until(lambda: hub.remote(actor).get(neighbour.task_id).text == "unharmed")
