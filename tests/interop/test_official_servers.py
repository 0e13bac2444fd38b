"""Our client against the official SDKs' servers, and against our own hub."""

import contextlib
import functools
import itertools

import pytest

from meshgate import File, RemoteAgent, TaskFailed
from meshgate.client.a2a import bindings
from meshgate.errors import RemoteError, RemoteTimeout
from meshgate.wire import a2a, states
from meshgate.wire.text import new_id
from tests.support.hubs import RunningHub, until
from tests.support.peers import COUNT, PEERS, official_server

INTERFACES = {
    "python-1.0": [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0")],
    "python-0.3": [("JSONRPC", "0.3")],
    "javascript": [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0")],
    "meshgate": [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")],
}
CASES = [(sdk, *interface) for sdk, interfaces in INTERFACES.items() for interface in interfaces]


@pytest.fixture(scope="module")
def url_of(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(sdk):
            if sdk != "meshgate":
                return stack.enter_context(official_server(sdk))
            hub = stack.enter_context(RunningHub(tmp_path_factory.mktemp("hub"), PEERS / "agent.py"))
            return f"{hub.url}/a2a/peer"

        yield start


@pytest.fixture(params=CASES, ids="-".join)
def remote(request, url_of):
    sdk, binding, version = request.param
    with RemoteAgent(url_of(sdk), binding=binding, version=version) as remote:
        yield remote


@pytest.fixture(params=["streams", "polls"])
def either_way(request, remote):
    remote.card.capabilities.streaming = request.param == "streams"


def test_card(remote):
    assert (remote.card.name, remote.card.capabilities.streaming) == ("peer", True)
    assert [skill.id for skill in remote.card.skills] == ["echo"]


def test_text_data_and_files_travel_both_ways(remote, either_way):
    files = [File("a.bin", bytes(range(256))), File("b.pdf", url="http://127.0.0.1:9/b.pdf")]
    result = remote.send("héllo 世界", data={"snake_case": [1, None, "x"]}, files=files)
    assert (result.state, result.text) == (states.COMPLETED, "héllo 世界")
    assert result.data == [{"snake_case": [1, None, "x"]}]
    assert [file.to_part() for file in result.files] == [file.to_part() for file in files]


def test_data_that_is_not_an_object(remote):
    assert remote.send(data=["a", "b"]).data == [["a", "b"]]


def test_streamed_text_reads_the_same_when_fetched(remote, either_way):
    stream = remote.stream("count")
    chunks = list(stream)
    assert "".join(chunks) == stream.result.text == COUNT
    assert len(chunks) == 20 or not remote.card.capabilities.streaming
    until(lambda: remote.get(stream.result.task_id).state == states.COMPLETED)
    assert remote.get(stream.result.task_id).text == COUNT


def test_direct_reply(remote, either_way):
    assert remote.send("reply").text == "directly"
    assert list(remote.stream("reply")) == ["directly"]


def test_two_questions_and_an_answer(remote, either_way):
    first = remote.send("ask")
    assert (first.state, first.text) == (states.INPUT_REQUIRED, "Which?")
    second = remote.send("ask", task_id=first.task_id, context_id=first.context_id)
    assert (second.state, second.task_id) == (states.INPUT_REQUIRED, first.task_id)
    last = remote.send("blue", task_id=first.task_id)
    assert (last.state, last.text, last.task_id) == (states.COMPLETED, "blue", first.task_id)
    assert last.context_id == first.context_id


def test_failure_gives_the_state_and_the_reason(remote, either_way):
    with pytest.raises(TaskFailed, match="TASK_STATE_FAILED: out of paper"):
        remote.send("fail")


def test_an_agent_that_crashes_is_an_error_not_a_wait(remote):
    with pytest.raises((TaskFailed, RemoteError)) as caught:
        remote.send("crash")
    assert not isinstance(caught.value, RemoteTimeout)


def test_cancel(remote):
    task = remote.send("hang", wait=False)
    assert task.state in states.ACTIVE
    assert remote.cancel(task.task_id).state == states.CANCELED


def test_leaving_early_cancels_the_task(remote, either_way):
    named = []
    message = a2a.Message(new_id(), "ROLE_USER", [a2a.Part("hang")])
    events = remote.events(message, on_task=lambda *ids: named.append(ids))
    task = next(events).task
    events.close()
    assert named == [(task.id, task.context_id)]
    until(lambda: remote.get(task.id).state == states.CANCELED)


def test_subscribe_gives_all_the_text(remote):
    task = remote.send("count", wait=False)
    assert "".join(remote.subscribe(task.task_id)) == COUNT
    assert "".join(remote.subscribe(task.task_id)) == COUNT


def test_streams_that_keep_breaking_miss_and_double_nothing(remote, monkeypatch):
    whole = bindings.read_events
    monkeypatch.setattr(bindings, "read_events", lambda chunks: itertools.islice(whole(chunks), 5))
    stream = remote.stream("count")
    assert "".join(stream) == stream.result.text == COUNT


def test_unknown_task(remote):
    with pytest.raises(RemoteError, match="TASK_NOT_FOUND") as caught:
        remote.get("no such:task")
    assert caught.value.cause == "task_not_found"


def test_list(remote, request):
    if request.node.callspec.params["remote"][2] == "0.3":
        with pytest.raises(RemoteError, match=r"0\.3, which has no ListTasks"):
            remote.list()
        return
    first = remote.send("one")
    remote.send("two", context_id=first.context_id)
    listed = remote.list(context_id=first.context_id, state=states.COMPLETED, artifacts=True)
    assert sorted(task.text for task in listed) == ["one", "two"]
    assert len(remote.list(limit=1)) == 1
