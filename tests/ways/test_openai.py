"""Chat Completions, with the official `openai` library."""

import json

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.web.openai.replies import Deltas, TaskUnsuccessful, reply_text
from meshgate.wire import a2a
from meshgate.wire.fold import Fold
from tests.ways.common import STRANGER, new_token, post_and_leave_open, task_of, unique, wait_for_state


@pytest.fixture
def client(hub):
    with openai.OpenAI(base_url=f"{hub.url}/v1", api_key=hub.token) as made:
        yield made


def user(content):
    return {"role": "user", "content": content}


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client):
    def ask(model, *messages, **options):
        messages = [one if isinstance(one, dict) else user(one) for one in messages]
        if request.param == "whole":
            return (
                client.chat.completions.create(model=model, messages=messages, **options)
                .choices[0]
                .message.content
            )
        chunks = list(client.chat.completions.create(model=model, messages=messages, stream=True, **options))
        assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "stop")
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    return ask


def test_the_models_are_the_inbounds_that_the_caller_may_use(hub, client):
    assert {"shout", "orders"} < {model.id for model in client.models.list()}
    assert client.models.retrieve("shout").description == "Answers in capitals."
    limited = client.with_options(api_key=new_token(hub, "ada", inbounds=["seen"]), default_headers=STRANGER)
    assert [model.id for model in limited.models.list()] == ["seen"]
    answer = limited.chat.completions.create(model="seen", messages=[user("hi")])
    assert json.loads(answer.choices[0].message.content)["caller"] == "ada"
    with pytest.raises(openai.AuthenticationError, match="not for this agent"):
        limited.chat.completions.create(model="shout", messages=[user("hi")])
    with pytest.raises(openai.AuthenticationError) as refusal:
        client.with_options(api_key="wrong").models.list()
    assert refusal.value.code == "invalid_api_key"
    with pytest.raises(openai.NotFoundError, match="Did you mean 'shout'"):
        client.chat.completions.create(model="shuot", messages=[user("hi")])
    assert hub.http.post(f"{hub.url}/v1/chat/completions", data="{", headers=STRANGER).status_code == 401


def test_an_answer_has_every_field_that_the_library_requires(hub, client):
    create, text = client.chat.completions.with_raw_response.create, unique()
    whole = openai.types.chat.ChatCompletion.model_validate_json(
        create(model="shout", messages=[user(text)]).text
    )
    assert whole.id == f"chatcmpl-{task_of(hub, 'shout', text)['id']}"
    openai.types.Model.model_validate(hub.http.get(f"{hub.url}/v1/models").json()["data"][0])
    body = {
        "model": "count",
        "messages": [user("3")],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    *events, done = hub.http.post(f"{hub.url}/v1/chat/completions", json=body).text.strip().split("\n\n")
    chunks = [
        openai.types.chat.ChatCompletionChunk.model_validate_json(one.removeprefix("data: "))
        for one in events
    ]
    assert (done, chunks[-1].choices, chunks[-1].usage.total_tokens) == ("data: [DONE]", [], 0)


def test_text_data_and_files_come_back_as_text(chat):
    assert (
        chat("count", "4", temperature=0, tools=[{"type": "function", "function": {"name": "a"}}])
        == "0 1 2 3 "
    )
    image = "![dot \\[1\\].png](data:image/png;base64,iVBORw==)"
    assert chat("mixed", "go") == f'ab\n{{"n":1}}\nc\n{image}\nx\nbye'
    arguments = '{"order_id": 7, "amount": "5"}'
    assert json.loads(chat("orders", arguments, metadata={"skill": "refund"})) == json.loads(arguments)


def test_the_history_is_the_requests_own(chat):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAE="}}
    saw = json.loads(
        chat(
            "seen",
            {"role": "system", "content": "Be brief."},
            [{"type": "text", "text": "one"}, picture],
            {"role": "assistant", "content": None, "tool_calls": []},
            {"role": "tool", "content": "ignored", "tool_call_id": "1"},
            {"role": "assistant", "content": "two"},
            "three",
        )
    )
    assert saw["history"] == [["user", "one", ["image-2.png"]], ["agent", "two", []]]
    assert (saw["text"], saw["files"], saw["request"]) == ("three", [], {"instructions": "Be brief."})
    assert json.loads(chat("seen", "four"))["history"] == []


def test_images_audio_and_files_are_file_parts(chat):
    content = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAE=", "detail": "low"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.jpg?size=2"}},
        {"type": "input_audio", "input_audio": {"data": "Ag==", "format": "mp3"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,Aw=="}},
        {"type": "file", "file": {"filename": "b.txt", "file_data": "BA=="}},
    ]
    assert json.loads(chat("seen", content))["files"] == [
        ["image-1.png", "image/png", "0001"],
        ["image-2.jpg", "image/jpeg", "https://example.com/a.jpg?size=2"],
        ["audio-3.mp3", "audio/mpeg", "02"],
        ["a.pdf", "application/pdf", "03"],
        ["b.txt", "text/plain", "04"],
    ]


def test_a_question_is_the_reply_and_ends_its_task(hub, chat):
    assert chat("moody", "ask") == "Which one?"
    assert task_of(hub, "moody", "ask")["status"]["state"] == "TASK_STATE_CANCELED"


def test_a_task_that_fails_is_an_error_and_is_not_run_again(hub, chat):
    def tasks():
        return hub.rpc("moody", "ListTasks", headers=hub.admin)["result"]["totalSize"]

    before = tasks()
    with pytest.raises(openai.APIError, match="The agent failed") as failure:
        chat("moody", "crash")
    assert (tasks() - before, failure.value.code) == (1, "task_failed")
    assert "secret" not in str(failure.value)
    with pytest.raises(openai.APIError, match="Not today"):
        chat("moody", "no")
    with pytest.raises(openai.APIError, match="several skills"):
        chat("orders", "hello")


def test_a_stream_gives_text_before_the_turn_ends_and_closing_it_cancels(hub, client):
    for ending in ("COMPLETED", "CANCELED"):
        text = unique()
        with client.chat.completions.create(model="hang", messages=[user(text)], stream=True) as stream:
            pieces = (chunk.choices[0].delta.content for chunk in stream if chunk.choices[0].delta.content)
            assert next(pieces).strip() == task_of(hub, "hang", text)["id"]
            if ending == "COMPLETED":
                hub.send("release", text)
                assert list(pieces) == ["released"]
        wait_for_state(hub, "hang", text, ending)


def test_hanging_up_on_a_whole_answer_cancels(hub, client):
    with pytest.raises(openai.APITimeoutError):
        client.with_options(max_retries=0, timeout=0.5).chat.completions.create(
            model="hang", messages=[user(text := unique())]
        )
    wait_for_state(hub, "hang", text, "CANCELED")


def test_a_pipelined_request_is_no_hang_up(hub):
    body = {"model": "hang", "messages": [user(text := unique())]}
    with post_and_leave_open(hub, "/v1/chat/completions", body) as connection:
        wait_for_state(hub, "hang", text, "WORKING")
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
        with post_and_leave_open(hub, "/v1/chat/completions", body | {"messages": [user(other := unique())]}):
            wait_for_state(hub, "hang", other, "WORKING")
        wait_for_state(hub, "hang", other, "CANCELED")  # so the first has been watched for as long
        hub.send("release", text)
        answers = connection.makefile("rb").read()
    assert b"released" in answers and answers.count(b"200 OK") == 2


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ([], None),
        ({"model": None}, "model"),
        ({"messages": []}, "messages"),
        ({"messages": [user("a"), {"role": "assistant", "content": "b"}]}, "messages"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        ({"messages": [user(None)]}, "messages[0].content"),
        ({"messages": [user([{"type": "video"}])]}, "messages[0].content[0].type"),
        ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
        ({"messages": [user([{"type": "file", "file": {"file_id": "a"}}])]}, "messages[0].content[0].file"),
        (
            {"messages": [user([{"type": "image_url", "image_url": "data:;base64,é"}])]},
            "messages[0].content[0].image_url",
        ),
        ({"n": 2}, "n"),
        ({"messages": [user("a")] * 10_001}, "messages"),
        ({"metadata": {"skill": "none"}, "stream": True}, "message.metadata.skill"),
    ],
)
def test_bad_requests_are_named_in_openais_shape(hub, body, param):
    sent = body and {"model": "shout", "messages": [user("a")]} | body
    answer = hub.http.post(f"{hub.url}/v1/chat/completions", json=sent)
    error = answer.json()["error"]
    assert (answer.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert error["message"] and error["code"]


def test_so_are_wrong_verbs_and_bodies(hub):
    url = f"{hub.url}/v1/chat/completions"
    answers = [
        hub.http.get(url),
        hub.http.post(url, data="{}"),
        hub.http.post(url, data="{", headers={"Content-Type": "application/json"}),
    ]
    assert [answer.status_code for answer in answers] == [405, 415, 400]
    assert all(answer.json()["error"].keys() == {"message", "type", "param", "code"} for answer in answers)


PARTS = st.sampled_from(
    [a2a.Part(""), a2a.Part("a"), a2a.Part("b", media_type="text/csv"), a2a.Part(data=1), a2a.Part(raw=b"c")]
)


def stream(chunks):
    """What a streamed answer adds up to, and the whole answer."""
    deltas, fold, sent = Deltas(), Fold(), ""
    for name, parts, append in chunks:
        chunk = a2a.ArtifactUpdate("t", a2a.Artifact(name, parts), append=append)
        fold.add(a2a.StreamResponse(artifact_update=chunk))
        sent += deltas.add(chunk)
    return sent + deltas.rest(whole := reply_text(fold.task())), whole


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("xy"), st.lists(PARTS, min_size=1, max_size=2), st.just(True))))
def test_a_streamed_answer_adds_up_to_the_whole_one(chunks):
    streamed, whole = stream(chunks)
    assert streamed == whole


def test_a_task_that_starts_again_is_not_sent_twice_or_spliced():
    assert stream(
        [("x", [a2a.Part("a")], False), ("x", [a2a.Part("a")], False), ("x", [a2a.Part("b")], True)]
    ) == ("ab", "ab")
    with pytest.raises(TaskUnsuccessful, match="started again"):
        stream([("x", [a2a.Part("a")], False), ("x", [a2a.Part("b")], False)])
