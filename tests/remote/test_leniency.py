"""Answers that are not where the specification puts them, or not written as it says."""

import base64
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate import File, RemoteAgent, TaskFailed
from meshgate.client.a2a import follow
from meshgate.client.a2a.leniency import cards, spelling
from meshgate.errors import Refused, RemoteError
from meshgate.wire import a2a
from tests.remote.fake import (
    CARD,
    DONE,
    WORKING,
    becomes,
    chunk,
    endless,
    error,
    http,
    result,
    said,
    silence,
    stream,
    task,
)

SEND = "SendStreamingMessage"
ASKED = said("hi") | {"role": "ROLE_USER"}
THOUGHT = {"text": "Hmm.", "metadata": {"adk_thought": True}}


def note(text, message_id):
    update = becomes("WORKING", text)
    update["statusUpdate"]["status"]["message"]["messageId"] = message_id
    return update


def reply(text, message_id="m"):
    return {"message": said(text) | {"messageId": message_id}}


def holding(*parts):
    return task() | {"artifacts": [{"artifactId": "a", "parts": list(parts)}]}


def stored(*history):
    """A task whose history is given only to those who ask for it."""

    def answer(request):
        result(task() | {"history": [] if request.params.get("historyLength") == 0 else history})(request)

    return answer


def both_ways(remote):
    """The answer's text, which must be the same sent and streamed."""
    text = remote.send("hi").text
    assert "".join(remote.stream("hi")) == text
    return text


@pytest.mark.parametrize(
    ("events", "fetched", "text"),
    [
        pytest.param([WORKING, DONE], result(task(text="42")), "42", id="stored"),
        pytest.param([WORKING, DONE], result(task("WORKING", "42")), "42", id="store-lags"),
        pytest.param([WORKING, DONE], stored(said("old"), ASKED, said("42")), "42", id="history"),
        pytest.param([WORKING], stored(ASKED, said("42")), "42", id="history-polled"),
        pytest.param([WORKING, chunk(""), becomes("COMPLETED", "42")], None, "42", id="empty-artifact"),
        pytest.param(
            [WORKING, note("4", "m"), note("4", "m"), DONE], error(-32601), "44", id="status-pieces"
        ),
        pytest.param([WORKING, note("4", "a"), note("2", "b"), DONE], stored(ASKED), "4\n2", id="statuses"),
        pytest.param([WORKING, note("50%", "a"), chunk("42"), DONE], None, "42", id="progress"),
        pytest.param([reply(""), reply("4"), reply("2", "n")], None, "42", id="messages"),
        pytest.param([reply("Wait."), reply("Yes", "n")], None, "Wait.\nYes", id="sentences"),
        pytest.param(
            [WORKING, {"message": ASKED}, reply("4"), reply("2")], None, "42", id="task-and-messages"
        ),
        pytest.param([reply("On it"), WORKING, chunk("42"), DONE], None, "42", id="message-and-task"),
        pytest.param([WORKING, reply("42"), DONE], error(-32001), "42", id="message-within"),
        pytest.param([{"task": holding(THOUGHT, {"text": "42"})}], None, "42", id="thought"),
        pytest.param([{"task": holding(THOUGHT)}], stored(said("42")), "42", id="only-thought"),
        pytest.param(
            [WORKING, becomes("INPUT_REQUIRED")], stored(ASKED, said("Who?")), "Who?", id="question"
        ),
        pytest.param([WORKING, DONE], stored(said("old"), ASKED), "", id="nothing"),
    ],
)
def test_the_answer_is_found(fake, remote, events, fetched, text):
    fake.on(SEND, stream(*events))
    fake.on("GetTask", fetched)
    assert both_ways(remote) == text
    assert bool(fake.seen["GetTask"]) == bool(fetched)


def test_words_that_come_with_data_are_kept(fake, remote):
    fake.on(SEND, stream({"task": holding({"data": 1}) | task(says="One.")}))
    assert (both_ways(remote), remote.send("hi").data) == ("One.", [1])


def test_artifacts_that_share_an_id_are_all_kept(fake, remote):
    artifacts = [*task(text="a")["artifacts"], *task(text="b")["artifacts"]]
    fake.on(SEND, stream({"task": task() | {"artifacts": artifacts}}))
    assert both_ways(remote) == "a\nb"


def test_a_failure_finds_its_reason_in_the_history(fake, remote):
    fake.on(SEND, stream(WORKING, becomes("FAILED")))
    fake.on("GetTask", stored(ASKED, said("No paper.")))
    with pytest.raises(TaskFailed, match="FAILED: No paper"):
        remote.send("hi")


def test_an_answer_that_cannot_be_fetched_is_no_empty_success(fake, remote):
    fake.on(SEND, stream(WORKING, DONE))
    fake.on("GetTask", http(403))
    with pytest.raises(RemoteError, match="403"):
        remote.send("hi")


def test_our_own_hubs_progress_is_never_its_answer(fake, remote):
    remote.card.capabilities.extensions = [a2a.Extension("urn:meshgate:files:v1")]
    fake.on(SEND, stream(WORKING, note("50%", "a"), DONE))
    assert (both_ways(remote), fake.seen["GetTask"]) == ("", [])


def test_one_message_is_whole_though_its_stream_stays_open_and_many_are_not(fake, remote, monkeypatch):
    monkeypatch.setattr(follow, "REPLY_SECONDS", 0.5)
    fake.on(SEND, stream(reply("42"), then=silence), stream(reply("4"), reply("2"), then=silence))
    assert remote.send("hi").text == "42"
    with pytest.raises(TimeoutError):
        remote.send("hi", timeout=1)


def test_a_message_in_the_stream_of_a_task_is_not_its_answer_if_more_may_come(fake, remote, monkeypatch):
    def slowly(request):
        request.server.ending.wait(0.3)
        for event in (chunk("42"), DONE):
            request.wfile.write(f"data: {json.dumps({'result': event})}\n\n".encode())

    monkeypatch.setattr(follow, "REPLY_SECONDS", 0.05)
    fake.on(SEND, stream(WORKING, reply("Looking it up."), then=slowly))
    assert remote.send("hi").text == "42"
    events = "".join(f"data: {json.dumps({'result': one})}\n\n" for one in (WORKING, reply("Looking it up.")))
    cut = http(
        200, events.encode(), Content_Type="text/event-stream", Content_Length=9999, Connection="close"
    )
    fake.on(SEND, cut)
    fake.on("GetTask", result(task(text="42")), result(task()))
    assert [remote.send("hi").text for _ in range(2)] == ["42", "Looking it up."]


def test_a_last_chunk_that_repeats_the_whole_artifact_adds_nothing(fake, remote):
    whole = chunk("", append=False)
    whole["artifactUpdate"]["artifact"]["parts"] = [{"text": "a"}, {"data": 1}, {"text": "b"}]
    fake.on(SEND, stream(WORKING, chunk("a"), chunk("b"), whole, DONE))
    assert list(remote.stream("hi")) == ["a", "b"]


TEXT = [{"text": "42"}]
LOOSE = {
    "0.3 from a 1.0 server": {
        "kind": "task",
        "id": "t",
        "status": {"state": "completed"},
        "artifacts": [{"artifactId": "a", "parts": [{"kind": "text", "text": "42"}]}],
    },
    "no wrapper, no ids": {"status": {"state": "COMPLETED"}, "artifacts": [{"parts": TEXT}]},
    "a number for an id, a word for a status": {
        "id": 7,
        "status": "Completed",
        "artifacts": [{"text": "42"}],
    },
    "0.1": {
        "id": "t",
        "sessionId": "s",
        "status": {"state": "completed"},
        "artifacts": [{"index": 0, "parts": [{"type": "text", "text": "42"}]}],
    },
    "a status message as text": {
        "task": {"id": "t", "status": {"state": 3, "message": "42", "timestamp": 1.5}}
    },
    "a bare message": {"role": "assistant", "parts": TEXT},
    "content for parts": {"msg": {"role": "ROLE_AGENT", "content": TEXT}},
    "unset fields written out": {
        "message": {"parts": [{"text": "42", "data": None, "url": "", "raw": ""}, {}]},
        "task": None,
    },
    "a pydantic dump": {
        "message_id": "m",
        "role": "agent",
        "parts": [{"root": {"kind": "text", "text": "42", "metadata": None}}],
    },
}


@pytest.mark.parametrize("answer", LOOSE.values(), ids=LOOSE)
@pytest.mark.parametrize("wrap", [result, lambda value: http(200, value), stream], ids=["rpc", "bare", "sse"])
def test_an_answer_with_one_plain_meaning_is_taken(fake, remote, answer, wrap):
    fake.on(SEND, wrap(answer))
    assert remote.send("hi").text == "42"


def test_a_stream_of_loose_events(fake, remote):
    pieces = [{"artifact": {"parts": [text]}} for text in "42"]
    events = [{"type": "ping"}, {"task_id": "t", "status": {"state": "working"}}, *pieces]
    fake.on(SEND, stream(*events, {"type": "status_update", "status": {"state": "Task_State_Completed"}}))
    assert both_ways(remote) == "42"
    fake.on(SEND, stream(reply("4"), reply("2"), then=endless(b"data: [DONE]\n\n", b"", 1)))
    assert remote.send("hi").text == "42"


@pytest.mark.parametrize(
    "answer",
    [
        {"reply": "odd"},
        {"id": "t", "status": {"state": "odd"}},
        {"parts": [{"kind": "odd", "video": 1}]},
        "odd",
    ],
)
@pytest.mark.parametrize("wrap", [result, stream])
def test_what_has_no_plain_meaning_fails_with_what_was_sent(fake, remote, answer, wrap):
    fake.on(SEND, wrap(answer))
    with pytest.raises(RemoteError, match=r"not A2A.*It sent.*odd"):
        remote.send("hi")


@pytest.mark.parametrize("body", [b"no credit", {"detail": "no credit"}, {"message": "no credit"}])
def test_a_refusal_in_any_shape_is_quoted(fake, remote, body):
    fake.on(SEND, http(402, body))
    with pytest.raises(RemoteError, match="HTTP 402, saying 'no credit'"):
        remote.send("hi")


@pytest.mark.parametrize("refusal", [error(-32601), error(-32004), http(404), http(501)])
def test_a_card_that_promises_streams_in_vain(fake, remote, refusal):
    fake.on(SEND, refusal)
    fake.on("SendMessage", result({"task": task(text="42")}))
    assert (both_ways(remote), len(fake.seen[SEND])) == ("42", 1)


def test_a_card_that_names_the_wrong_version(fake):
    fake.on(SEND, error(-32601, "the first"))
    fake.on("SendMessage", error(-32601))
    fake.on("message/stream", stream({"task": task(text="42")}))
    assert both_ways(RemoteAgent(fake.url)) == "42"
    assert len(fake.seen[SEND]) == 1
    assert fake.seen["message/stream"][0].params["configuration"]["acceptedOutputModes"] == []
    with pytest.raises(RemoteError, match="the first"):
        RemoteAgent(fake.url, version="1.0").send("hi")


def test_a_message_that_was_taken_is_never_sent_in_another_manner(fake, remote):
    fake.on(SEND, stream(WORKING, {"error": {"code": -32004, "message": "no"}}))
    fake.on("GetTask", result(task("WORKING")))
    with pytest.raises(RemoteError):
        remote.send("hi")
    assert not fake.seen["SendMessage"]


def test_the_gateway_plugin_is_found_and_given_its_first_skill(fake):
    def gate(request):
        known = request.params["message"].get("metadata", {}).get("skill") == "review"
        refusal = {"error": {"code": -32000, "message": 'unknown skill "chat"'}}
        stream({"task": task(text="42")} if known else refusal)(request)

    fake.on("/a2a/x/agent-card.json", http(200, fake.card() | {"skills": [{"id": "review"}, {"id": "b"}]}))
    fake.on(SEND, gate)
    assert (both_ways(RemoteAgent(f"{fake.url}/a2a/x")), len(fake.seen[SEND])) == ("42", 3)


@pytest.mark.parametrize("given", ["", "/rpc"])
def test_a_card_of_0_2(fake, given):
    fake.on(CARD, http(404))
    fake.on("/.well-known/agent.json", http(200, {"name": "old", "url": "/rpc", "capabilities": {}}))
    fake.on("message/send", result(task(text="42")))
    assert RemoteAgent(fake.url + given).send("hi").text == "42"


@pytest.mark.parametrize(
    ("interface", "method"),
    [
        ({"protocolVersion": "1.1"}, "SendMessage"),
        ({"protocolBinding": "json-rpc", "protocolVersion": 1}, "SendMessage"),
        ({"protocolBinding": "REST", "url": "/"}, "/message:send"),
        ({"protocolBinding": None, "protocolVersion": None}, "message/send"),
        ({"protocolBinding": "HTTP+JSON", "protocolVersion": "0.3.0", "url": "/"}, "/v1/message:send"),
    ],
)
def test_a_loose_card(fake, interface, method):
    loose = {"capabilities": ["search"], "version": 2, "skills": ["a", {"name": "b", "tags": "x"}, None]}
    fake.on(
        CARD, http(200, fake.card(**interface) | loose | {"protocolVersion": "0.2.5", "description": None})
    )
    fake.on(method, result({"task": task(text="42")}))
    remote = RemoteAgent(fake.url)
    assert (remote.send("hi").text, [skill.id for skill in remote.card.skills]) == ("42", ["a", "b"])
    assert [key for key, seen in fake.seen.items() if seen] == [CARD, method]


def test_files_and_data_in_0_3_over_rest(fake):
    def echo(request):
        http(200, {"message": request.params["message"] | {"role": "ROLE_AGENT"}})(request)

    fake.on(CARD, http(200, fake.card(False, url="/", protocolBinding="HTTP+JSON", protocolVersion="0.3")))
    fake.on("/v1/message:send", echo)
    answer = RemoteAgent(fake.url).send("hi", data={"data": 1}, files=[File("a.txt", b"\xff")])
    assert (answer.text, answer.data, answer.files[0].content) == ("hi", [{"data": 1}], b"\xff")
    assert fake.seen["/v1/message:send"][0].params["message"]["content"][1:] == [
        {"data": {"data": {"data": 1}}},
        {"file": {"fileWithBytes": "/w==", "name": "a.txt", "mimeType": "text/plain"}},
    ]


@pytest.mark.parametrize(
    ("advertised", "card_url", "called"),
    [
        ("http://0.0.0.0:80/rpc", "http://a.test:9/", "http://a.test:9/rpc"),
        ("http://[::]:80/rpc", "https://a.test/", "https://a.test/rpc"),
        ("http://localhost:80/rpc", "https://a.test/", "https://a.test/rpc"),
        ("http://localhost:9/", "http://127.0.0.1:9/", "http://127.0.0.1:9/"),
        ("http://a.test/rpc", "https://a.test/", "https://a.test/rpc"),
        ("http://localhost:8/", "http://127.0.0.1:9/", "http://localhost:8/"),
        ("https://b.test/", "https://a.test/", "https://b.test/"),
    ],
)
def test_an_address_that_only_the_server_itself_could_use(advertised, card_url, called):
    assert cards.reachable(advertised, card_url) == called


def test_required_extensions_are_activated_unless_others_are_given(fake):
    card = fake.card()
    card["capabilities"]["extensions"] = [{"uri": "urn:a", "required": True}, {"uri": "urn:b"}]
    fake.on(CARD, http(200, card))
    fake.on("GetTask", result(task()))
    for extensions in (None, ["urn:a", "urn:b"], []):
        RemoteAgent(fake.url, extensions=extensions).get("t1")
    assert [seen.headers["A2A-Extensions"] for seen in fake.seen["GetTask"]] == ["urn:a", "urn:a,urn:b", None]


def test_skills_of_the_extended_card(fake):
    card = fake.card() | {"supportsAuthenticatedExtendedCard": True, "skills": [{"id": "open"}]}
    fake.on(CARD, http(200, card))
    fake.on("GetExtendedAgentCard", result(card | {"skills": [{"id": "more"}]}), http(403))
    found = [[skill.id for skill in RemoteAgent(fake.url, token).card.skills] for token in (None, "a", "b")]
    assert found == [["open"], ["open", "more"], ["open"]]


WORDS = """task message status state parts content text data file root kind type id role artifact artifacts
history tasks final skills capabilities extensions supportedInterfaces url securitySchemes security schemes
completed"""
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(WORDS.split()),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=5)
    ),
)


@settings(max_examples=200)
@given(ANY_JSON)
def test_any_json_is_read_or_refused_and_left_unchanged(value):
    before = json.dumps(value)
    for kind in (a2a.StreamResponse, a2a.Task, a2a.ListTasksResponse, a2a.AgentCard):
        with contextlib.suppress(Refused):
            assert isinstance(spelling.read(value, kind), kind)
    assert json.dumps(value) == before


@pytest.mark.parametrize(
    ("media_type", "decoded_once", "content"),
    [("image/png", b"/w==", b"\xff"), ("text/plain", b"aGk=", b"hi"), ("text/plain", b"test", b"test")],
)
def test_a_file_that_was_encoded_twice_in_0_3_over_rest(media_type, decoded_once, content):
    file = {"fileWithBytes": base64.b64encode(decoded_once).decode(), "mimeType": media_type}
    event = spelling.read({"message": {"content": [{"file": file}]}}, a2a.StreamResponse, rest_03=True)
    assert event.message.parts[0].raw == content
