"""Following a task to its end: breaks, polling, giving up, and the text that comes of it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgate import TaskFailed
from meshgate.client.a2a.stream import Stream
from meshgate.errors import RemoteError, RemoteTimeout
from meshgate.wire import a2a, protojson
from tests.remote.fake import (
    CARD,
    DONE,
    WORKING,
    becomes,
    chunk,
    error,
    hang_up,
    http,
    result,
    said,
    silence,
    stream,
    task,
)
from tests.support.hubs import until

SEND = "SendStreamingMessage"


def text_of(*events, continued=False):
    return list(Stream((protojson.parse(event, a2a.StreamResponse) for event in events), continued))


@pytest.mark.parametrize("state", ["FAILED", "REJECTED", "CANCELED"])
def test_a_bad_end_is_never_an_empty_success(fake, remote, state):
    fake.on(SEND, stream(WORKING, becomes(state, "because")))
    for call in (remote.send, lambda text: list(remote.stream(text))):
        with pytest.raises(TaskFailed, match=f"{state}: because") as caught:
            call("hi")
        assert caught.value.result.task_id == "t1"
    assert not fake.seen["CancelTask"]


def test_a_broken_stream_resumes_after_its_last_event(fake, remote):
    fake.on(SEND, stream(WORKING, chunk("a"), ids=1))
    fake.on("SubscribeToTask", stream(WORKING, chunk("b"), chunk("c"), DONE, ids=2))
    fake.on("GetTask", result(task(text="abc")))
    assert list(remote.stream("hi")) == ["a", "b", "c"]
    assert fake.seen["SubscribeToTask"][0].headers["Last-Event-ID"] == "2"
    assert len(fake.seen[SEND]) == 1


def test_no_event_is_asked_for_again_once_the_whole_task_was_fetched(fake, remote):
    fake.on(SEND, stream(WORKING, chunk("a"), ids=1))
    fake.on(
        "SubscribeToTask", stream(WORKING, ids=2), stream({"task": task("WORKING", "abc")}, chunk("d"), DONE)
    )
    fake.on("GetTask", result(task("WORKING", "ab")), result(task(text="abcd")))
    assert list(remote.stream("hi")) == ["a", "b", "c", "d"]
    assert "Last-Event-ID" not in fake.seen["SubscribeToTask"][1].headers


@pytest.mark.parametrize(
    "subscription",
    [error(-32004), http(404), stream(chunk("c"), DONE), stream({"task": task("COMPLETED")}, then=silence)],
    ids=["refused", "missing", "no-snapshot", "finished"],
)
def test_where_it_cannot_resume_it_polls(fake, remote, subscription):
    fake.on(SEND, stream(WORKING, chunk("a")))
    fake.on("SubscribeToTask", subscription)
    fake.on("GetTask", result(task("WORKING", "ab")), result(task(text="abc")))
    assert list(remote.stream("hi")) == ["a", "b", "c"]


def test_it_waits_out_a_remote_that_restarts(fake, remote):
    fake.on(SEND, stream(WORKING, chunk("a")))
    fake.on("SubscribeToTask", hang_up)
    fake.on("GetTask", *[http(502)] * 3, result(task(text="ab")))
    assert remote.send("hi").text == "ab"


def test_a_task_that_the_remote_lost(fake, remote):
    fake.on(SEND, stream(WORKING))
    fake.on("GetTask", error(-32001))
    with pytest.raises(RemoteError, match="TASK_NOT_FOUND"):
        remote.send("hi")


def test_an_error_in_the_stream_of_a_task_that_never_ends(fake, remote):
    fake.on(SEND, stream(WORKING, {"error": {"code": -32603, "message": "it crashed"}}))
    fake.on("GetTask", result(task("WORKING")))
    with pytest.raises(RemoteError, match="it crashed"):
        remote.send("hi")
    assert until(lambda: fake.seen["CancelTask"])


def test_polling_gives_only_changes(fake, remote):
    fake.on(CARD, http(200, fake.card(streaming=False)))
    fake.on("SendMessage", result({"task": task("SUBMITTED")}))
    fake.on("GetTask", *[result(task("WORKING"))] * 3, result(task(text="ok")))
    events = remote.events(a2a.Message("m", "ROLE_USER", [a2a.Part("hi")]))
    assert [event.task.status.state[11:] for event in events] == ["SUBMITTED", "WORKING", "COMPLETED"]
    assert fake.seen["SendMessage"][0].params["configuration"]["returnImmediately"]


@pytest.mark.parametrize("streaming", [True, False])
def test_a_timeout_cancels_the_task(fake, remote, streaming):
    remote.card.capabilities.streaming = streaming
    fake.on(SEND, stream(WORKING, then=silence))
    fake.on("SendMessage", result(WORKING))
    fake.on("GetTask", result(task("WORKING")))
    fake.on("CancelTask", silence)
    with pytest.raises(RemoteTimeout, match=r"'t1'.*timeout of 3 s.*cancel"):
        remote.send("hi", timeout=3)  # time enough for the task to be named
    assert until(lambda: fake.seen["CancelTask"])[0].params == {"id": "t1"}


def test_closing_a_stream_cancels_its_task_and_closing_a_subscription_does_not(fake, remote):
    fake.on(SEND, stream(WORKING, chunk("a"), then=silence))
    fake.on("GetTask", result(task("WORKING", "a")))
    with remote.subscribe("t1") as watched:
        assert next(watched) == "a"
    assert not fake.seen["CancelTask"]
    for _ in remote.stream("hi"):
        break
    assert len(until(lambda: fake.seen["CancelTask"])) == 1


def test_a_refused_answer_leaves_the_question_open(fake, remote):
    fake.on(SEND, error(-32602))
    with pytest.raises(RemoteError):
        remote.send("hi", task_id="t1")
    with pytest.raises(TypeError):
        remote.send(data=object(), task_id="t1")
    assert not fake.seen["CancelTask"]


def test_a_stream_that_stays_open_after_a_question_ends_the_call(fake, remote):
    fake.on(SEND, stream(WORKING, becomes("AUTH_REQUIRED", "Sign in."), then=silence))
    assert remote.send("hi").text == "Sign in."


def test_a_bare_message_ends_a_task(fake, remote):
    fake.on(SEND, stream(WORKING, {"message": said("bye")}))
    answer = remote.send("hi")
    assert (answer.state, answer.text, answer.task_id) == ("TASK_STATE_COMPLETED", "bye", "t1")


def test_list_follows_pages(fake, remote):
    pages = [{"tasks": [task()] * 100, "nextPageToken": token} for token in ("p2", "p3")]
    fake.on("ListTasks", *map(result, pages))
    assert len(remote.list(limit=150)) == 150
    assert [seen.params.get("pageToken") for seen in fake.seen["ListTasks"]] == [None, "p2"]


def test_threads_share_it_and_its_connections(fake, remote):
    fake.on("GetTask", lambda request: result(task(text=request.params["id"]))(request))
    ids = [str(number) for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert [answer.text for answer in pool.map(remote.get, ids)] == ids
    assert len({seen.port for seen in fake.seen["GetTask"]}) <= 8


def test_under_gevent_a_killed_call_cancels_its_task(fake):
    fake.on(SEND, stream(WORKING, then=silence))
    program = """if True:
        from gevent import event, monkey, spawn
        monkey.patch_all()
        import sys
        from meshgate import RemoteAgent
        from meshgate.wire.a2a import Message, Part
        named = event.Event()
        message = Message("m", "ROLE_USER", [Part("")])
        events = RemoteAgent(sys.argv[1]).events(message, on_task=lambda *_: named.set())
        call = spawn(list, events)
        named.wait()
        call.kill()
    """
    subprocess.run([sys.executable, "-c", program, fake.url], check=True, timeout=60)
    assert until(lambda: fake.seen["CancelTask"])


def test_artifacts_are_set_apart_as_in_the_result():
    assert text_of(WORKING, chunk("a"), chunk("b"), chunk("c", artifact="other"), DONE) == ["a", "b", "\nc"]


def test_a_replaced_artifact_starts_again_on_its_own_line():
    assert text_of(WORKING, chunk("draft"), chunk("final", append=False), DONE) == ["draft", "\nfinal"]


def test_a_question_follows_the_text_before_it():
    assert text_of(WORKING, chunk("a"), becomes("INPUT_REQUIRED", "More?")) == ["a", "\nMore?"]


def test_an_earlier_turns_text_is_not_given_again():
    assert text_of({"task": task("WORKING", "old")}, chunk("new"), DONE, continued=True) == ["new"]


@given(
    st.lists(st.tuples(st.text("ab\n", min_size=1, max_size=2), st.sampled_from(["chunk", "both", "task"])))
)
def test_any_mix_of_chunks_and_snapshots_gives_the_text_once(steps):
    events, whole = [WORKING], ""
    for text, seen_as in steps:
        whole += text
        events += [chunk(text)] * (seen_as != "task") + [{"task": task("WORKING", whole)}] * (
            seen_as != "chunk"
        )
    assert "".join(text_of(*events, DONE)) == whole
