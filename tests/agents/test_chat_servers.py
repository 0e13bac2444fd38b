"""What real model servers add to an answer, and what they refuse."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.agents.llm.chat import CUT_NOTICE
from meshgate.agents.llm.deltas import Deltas
from meshgate.testing import run
from tests.agents.models import ModelServer, calls, chat, said, says

LOOK = calls(("look", {"prompt": "up"}))
CALL = {"id": "call0", "type": "function", "function": {"name": "look", "arguments": '{"prompt": "up"}'}}
THOUGHT = {"type": "reasoning.text", "format": "v1", "index": 0}
SEALED = [{"type": "reasoning.encrypted", "data": data, "index": 0} for data in ("AA", "BB")]


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


@pytest.mark.parametrize(
    ("deltas", "fields"),
    [
        ([{"reasoning_content": word} for word in ("ha", "ha", "!", None)], {"reasoning_content": "haha!"}),
        ([{"reasoning_content": ""}], {"reasoning_content": ""}),
        ([{"seal": {"by": "x", "n": 1}}] * 2, {"seal": {"by": "x", "n": 1}}),
        (
            [
                {"reasoning_details": [THOUGHT | part]}
                for part in ({"text": "a"}, {"text": "b"}, {"signature": "S"})
            ],
            {"reasoning_details": [THOUGHT | {"text": "ab", "signature": "S"}]},
        ),
        ([{"reasoning_details": [one]} for one in SEALED], {"reasoning_details": SEALED}),
        (
            [{"thinking_blocks": [{"thinking": text, "signature": seal}]} for text, seal in ["a1", "b2"]],
            {"thinking_blocks": [{"thinking": "a", "signature": "1"}, {"thinking": "b", "signature": "2"}]},
        ),
        ([{"content": [thinking("a")]}, {"content": [thinking("b")]}], {"content": [thinking("ab")]}),
    ],
    ids=["reasoning", "empty", "repeated", "signed", "encrypted", "two blocks", "content blocks"],
)
def test_a_servers_own_fields_go_back_to_it(model, deltas, fields):
    tiny = chat(model, deltas + LOOK, says("Blue."), says("Still."))
    first = run(tiny, "Colour?", tools={"look": str})
    assert first.text == "Blue."
    run(tiny, "Now?", after=first)
    expected = {"role": "assistant", "content": "", "tool_calls": [CALL]} | fields
    assert [request["messages"][1] for request in model.requests[1:]] == [expected, expected]


def test_a_signature_stays_on_its_tool_call(model):
    signed = {"extra_content": {"google": {"thought_signature": "S"}}}
    deltas = [{"tool_calls": [CALL]}, {"tool_calls": [signed]}, {"tool_calls": [CALL | {"id": "call1"}]}]
    run(chat(model, deltas, says("Blue.")), "Colour?", tools={"look": str})
    assert model.requests[1]["messages"][1]["tool_calls"] == [CALL | signed, CALL | {"id": "call1"}]


def test_a_field_that_the_server_will_not_take_back_is_left_off(model):
    refusal = (400, "'messages.1': property 'channel' is unsupported")
    tiny = chat(model, [{"reasoning": "Hm.", "channel": "analysis"}, *LOOK], refusal, says("Blue."))
    assert run(tiny, "Colour?", tools={"look": str}).text == "Blue."
    assert model.requests[2]["messages"][1].keys() == {"role", "content", "tool_calls", "reasoning"}


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["content", "reasoning", 0, 1]), st.text("ab", max_size=2))))
def test_a_message_is_the_same_however_it_is_split(pieces):
    deltas, spoken = Deltas(), ""
    deltas.add({"reasoning": "", "tool_calls": [copy.deepcopy(CALL) | {"index": n} for n in (0, 1)]})
    for where, text in pieces:
        call = {"tool_calls": [{"index": where, "function": {"arguments": text}}]}
        spoken += deltas.add({where: text} if isinstance(where, str) else call)
    whole = {
        key: "".join(text for where, text in pieces if where == key) for key in ("content", "reasoning", 0, 1)
    }
    message = deltas.message()
    assert (spoken, message["content"], message["reasoning"]) == (whole["content"],) * 2 + (
        whole["reasoning"],
    )
    arguments = [call["function"]["arguments"] for call in message["tool_calls"]]
    assert arguments == [CALL["function"]["arguments"] + whole[n] for n in (0, 1)]


def with_room_for(model, characters, refusal, answers=()):
    """Has the server refuse any request that is longer, and otherwise give `answers`, then "ok"."""
    answers = list(answers)

    def answer():
        if sum(len(text) for _, text in said(model.requests[-1])) > characters:
            return refusal
        return answers.pop(0) if answers else says("ok")

    return [answer] * 50


@pytest.mark.parametrize("isolated", [False, True], ids=["from the session", "from storage"])
@pytest.mark.parametrize(
    "refusal",
    [(400, "no"), (413, ""), b'data: {"error": {"message": "Context size has been exceeded."}}\n\n'],
    ids=["400", "413", "in the stream"],
)
def test_a_full_context_drops_the_oldest_exchanges(model, refusal, isolated):
    tiny, last = chat(model, *with_room_for(model, 350, refusal), instructions="!", isolated=isolated), None
    for letter in "abcdefg":
        last = run(tiny, letter * 100, after=last)
        assert last.text == "ok"
    shown = "".join(text[0] for _, text in said(model.requests[-1]))
    assert shown in ("!fog", "!eofog")


def test_a_result_that_fills_the_context_is_cut_and_the_conversation_kept(model):
    tiny = chat(model, *with_room_for(model, 3000, (400, "no"), [says("Hello."), LOOK]))
    result = run(tiny, "Look.", after=run(tiny, "Hi."), tools={"look": lambda _: "x" * 20_000})
    first, *_, (_, shown) = said(model.requests[-1])
    assert (result.text, first) == ("ok", ("user", "Hi."))
    assert (shown.endswith("x\n[cut short]"), len(shown) > 1000) == (True, True)


def test_a_message_that_can_never_fit_fails_alone(model):
    tiny = chat(model, *with_room_for(model, 100, (400, "This model's maximum context length is 25")))
    failed = run(tiny, "x" * 200, after=run(tiny, "Hi."))
    assert (failed.state, "Send less" in failed.status_text) == ("TASK_STATE_FAILED", True)
    run(tiny, "Again.", after=failed)
    assert [text for _, text in said(model.requests[-1])] == ["Hi.", "ok", "Again."]


def test_one_long_result_does_not_wipe_the_memory(model):
    tiny = chat(model, says("Hello."), LOOK, says("Blue."), says("Yes."), memory=500)
    looked = run(tiny, "Look.", after=run(tiny, "Hi."), tools={"look": lambda _: "x" * 1000})
    run(tiny, "Sure?", after=looked)
    assert [text for _, text in said(model.requests[-1])] == ["Hi.", "Hello.", "Look.", "Blue.", "Sure?"]


def test_an_answer_at_the_token_limit_says_that_it_is_cut(model):
    tiny = chat(model, [*says("It is"), "length"], [{"reasoning": "Hm"}, "length"])
    assert run(tiny, "Well?").text == "It is" + CUT_NOTICE
    empty = run(tiny, "Well?")
    assert (empty.state, "token limit" in empty.status_text) == ("TASK_STATE_FAILED", True)


@pytest.mark.parametrize(
    ("arguments", "finish", "back", "result"),
    [
        ('{"prompt": "u', "tool_calls", {}, """not an object: '{"prompt": "u'"""),
        ('["up"]', "tool_calls", {}, "not an object"),
        ('{"prompt": NaN}', "tool_calls", {}, "not valid JSON"),
        ("", "tool_calls", {}, "missing required field"),
        ("", "length", {}, "token limit"),
        ({"prompt": "up"}, "stop", {"prompt": "up"}, "UP"),
    ],
)
def test_arguments_go_back_as_a_json_object(model, arguments, finish, back, result):
    call = CALL | {"function": {"name": "look", "arguments": arguments}}
    run(chat(model, [{"tool_calls": [call]}, finish], says("Oh.")), "Go.", tools={"look": str.upper})
    _, asked, answered = model.requests[1]["messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == back
    assert result in answered["content"]
