import json

import pytest

from meshgate import File, chat_agent
from meshgate.agents.definition import by_name
from meshgate.agents.llm import conversation
from meshgate.agents.llm.skills import MAX_INLINE_CHARACTERS
from meshgate.errors import SetupError
from meshgate.testing import run
from tests.agents.models import ModelServer, calls, chat, said, says


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


def test_it_answers_and_keeps_the_conversation(model):
    tiny = chat(
        model, says("One."), says("Two."), instructions="Count.", api_key="k", request={"temperature": 0}
    )
    assert run(tiny, "b", after=run(tiny, "a")).text == "Two."
    request = model.requests[1]
    assert said(request) == [("system", "Count."), ("user", "a"), ("assistant", "One."), ("user", "b")]
    assert (request["model"], request["temperature"], request["authorization"]) == (
        "org/tiny:1b",
        0,
        "Bearer k",
    )
    assert "tools" not in request
    assert list(by_name([tiny])) == ["tiny-1b"]


def test_without_a_session_the_conversation_comes_from_storage(model):
    tiny = chat(model, says("One."), says("Two."), isolated=True)
    run(tiny, "b", after=run(tiny, "a"))
    assert said(model.requests[1]) == [("user", "a"), ("assistant", "One."), ("user", "b")]


def test_the_oldest_exchanges_are_forgotten(model):
    tiny, last = chat(model, *[says("ok")] * 4, memory=25), None
    for letter in "abcd":
        last = run(tiny, letter * 10, after=last)
    assert [text[0] for role, text in said(model.requests[3]) if role == "user"] == ["b", "c", "d"]


def test_images_are_passed_and_other_files_described(model):
    files = [File("a.png", b"\x89PNG"), File("n.txt", "note"), File("b.png", url="https://example.com/b.png")]
    run(chat(model, says("A cat.")), "What?", files=files)
    text, image = model.requests[0]["messages"][0]["content"]
    assert image == {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}
    question, note, link = text["text"].splitlines()
    assert (question, json.loads(note)["content"], json.loads(link)["url"]) == ("What?", "note", files[2].url)


def test_a_large_file_is_described_without_being_read():
    class Stored(File):
        size = 7_000_000

        @property
        def content(self):
            read.append(self.name)
            return b"x"

    read = []
    files = [Stored(name, b"") for name in ("a.png", "b.png", "c.txt", "d.zip")]
    text, _ = conversation._user([], files)["content"]
    described = [json.loads(line) for line in text["text"].splitlines()]
    assert [(one["size"], "note" in one) for one in described] == [(7e6, True), (7e6, False), (7e6, False)]
    assert read == ["a.png"]


def test_it_calls_tools_and_reads_its_own_mistakes(model):
    wanted = calls(("double", {"prompt": "ab"}), ("duoble", {}), ("double", "{not json"))
    tiny = chat(model, says("Let me see.") + wanted, says("Done."))
    assert run(tiny, "go", tools={"double": lambda prompt: prompt * 2}).text == "Let me see.\n\nDone."
    _, asked, good, unknown, broken = model.requests[1]["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == ["call0", "call1", "call2"]
    assert good == {"role": "tool", "tool_call_id": "call0", "content": "abab"}
    assert "Did you mean 'double'" in unknown["content"]
    assert "not valid JSON" in broken["content"]


def test_the_tool_loop_is_bounded(model):
    tiny = chat(model, *[calls(("same", {"prompt": "a"}))] * 9, max_steps=3)
    result = run(tiny, "go", tools={"same": str})
    assert (result.state, len(model.requests)) == ("TASK_STATE_FAILED", 3)
    assert "max_steps" in result.status_text


def test_the_servers_own_words_go_to_the_operator_alone(model):
    result = run(chat(model, 401, api_key="k"), "hi")
    assert result.status_text == "The model refused the request with HTTP 401."
    assert "sk-private" in result.traceback


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (b'data: {"choices": [{"delta": {"content": "The answer is"}}]}\n\n', "broke off"),
        (b"<html>A page of the server</html>", "base_url"),
        (b"data: {not json\n\n", "not JSON"),
        (b'data: {"choices": [{"delta": {}, "finish_reason": "content_filter"}]}\n\n', "content filter"),
    ],
)
def test_an_answer_that_is_not_whole_fails_the_task(model, body, why):
    result = run(chat(model, body), "hi")
    assert (result.state, why in result.status_text) == ("TASK_STATE_FAILED", True)


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index"])
def test_tool_calls_are_told_apart_by_id_where_the_index_does_not(model, index):
    deltas = calls(("same", {"prompt": "a"}), ("same", {"prompt": "b"}))
    for delta in deltas:
        del delta["tool_calls"][0]["index"]
        delta["tool_calls"][0] |= index
    run(chat(model, deltas, says("Done.")), "go", tools={"same": str})
    assert said(model.requests[1])[2:] == [("tool", "a"), ("tool", "b")]


def test_a_local_model_is_not_asked_through_the_environments_proxy(model, monkeypatch):
    with ModelServer() as proxy:
        proxy.answers.append(says("Proxied."))
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert run(chat(model, says("Direct.")), "hi").text == "Direct."


def skill(folder, name, instructions):
    (folder / name).mkdir()
    (folder / name / "SKILL.md").write_text(
        f"---\nname: {name}\ndescription: >\n  About\n  {name}.\n---\n{instructions}"
    )


def test_skills_are_published_and_the_picked_one_is_followed(model, tmp_path):
    skill(tmp_path, "haiku", "Write three lines.")
    skill(tmp_path, "sonnet", "Write fourteen lines.")
    poet = chat(model, says("a"), says("b"), skills=tmp_path, name="poet")
    listed = by_name([poet])["poet"].preset.skills
    assert [(one.id, one.description) for one in listed] == [
        ("haiku", "About haiku."),
        ("sonnet", "About sonnet."),
    ]
    run(poet, "go")
    run(poet, "go", skill="sonnet")
    prompts = [request["messages"][0]["content"] for request in model.requests]
    assert [("three" in prompt, "fourteen" in prompt) for prompt in prompts] == [(True, True), (False, True)]


def test_long_skills_are_read_on_demand_and_nothing_beside_them(model, tmp_path):
    skill(tmp_path, "long", "z" * (MAX_INLINE_CHARACTERS + 1))
    (tmp_path / "private").write_text("hush")
    (tmp_path / "long" / ".env").write_text("hush")
    readings = [{"skill": "long"}, *({"skill": "long", "file": file} for file in ("../private", ".env"))]
    run(chat(model, calls(*[("read_skill", one) for one in readings]), says("ok"), skills=tmp_path), "go")
    system, _, _, instructions, *refused = (text for _, text in said(model.requests[1]))
    assert ("zzz" in system, "zzz" in instructions) == (False, True)
    assert [text.startswith("Error: The skill long has no file") for text in refused] == [True, True]


def test_a_missing_key_is_found_at_the_start(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(SetupError, match="OPENAI_API_KEY"):
        chat_agent(model="any")


@pytest.mark.parametrize("usual", [None, "http://127.0.0.1:1/v1"], ids=["OpenAI", "another port"])
def test_the_environments_secrets_go_to_no_other_server(model, monkeypatch, usual):
    monkeypatch.setenv("OPENAI_BASE_URL", usual or "")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "hush")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer hush\nX-Gateway-Key: hush")
    assert "api_key" in run(chat(model, 401), "hi").status_text
    run(chat(model, says("Hello."), api_key="own"), "hi")
    assert [headers.get_all("Authorization") for headers in model.headers] == [
        ["Bearer none"],
        ["Bearer own"],
    ]
    assert not any("hush" in str(headers) for headers in model.headers)


@pytest.mark.parametrize("named", [True, False])
def test_the_environments_key_goes_to_the_environments_server(model, monkeypatch, named):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url + "/")
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    model.answers.append(says("Hello."))
    run(chat_agent("tiny", base_url=model.url if named else None), "hi")
    assert model.requests[0]["authorization"] == "Bearer ours"
