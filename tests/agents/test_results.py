"""What comes of each thing that a function may return, yield or raise."""

import asyncio
import dataclasses
import enum
import functools
import math
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgate import Artifact, AuthRequired, Failed, File, InputRequired, Rejected, Reply, TaskFailed, agent
from meshgate.agents.trace import preview
from meshgate.errors import RecipientNotPresent
from meshgate.testing import run
from meshgate.wire.json import MAX_DEPTH

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def doing(function, **options):
    return agent(function, name="it", **options)


def returning(value):
    return run(doing(lambda turn: value))


def raising(error):
    def function(turn):
        raise error

    return run(doing(function))


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth - 1), [])


@dataclasses.dataclass
class Point:
    x: int
    near: list


class Colour(enum.StrEnum):
    RED = "red"


@given(st.text())
def test_text_comes_back_whole(text):
    assert run(doing(lambda turn: turn.text), text).check().text == text


@given(st.lists(st.text(min_size=1), min_size=1))
def test_yielded_texts_become_one(pieces):
    assert [part.text for part in returning(iter(pieces)).parts] == ["".join(pieces)]


@given(st.lists(JSON) | st.dictionaries(st.text(), JSON))
def test_json_comes_back_whole(value):
    assert run(doing(lambda turn: turn.data[0]), data=value).data == [value]


def test_dataclasses_and_kinds_of_str():
    assert returning(Point(1, [Point(2, [])])).data == [{"x": 1, "near": [{"x": 2, "near": []}]}]
    assert returning(Colour.RED).text == "red"
    assert returning(nested(MAX_DEPTH)).data == [nested(MAX_DEPTH)]


def test_several_artifacts_and_what_a_generator_returns(tmp_path):
    (tmp_path / "a").write_bytes(b"\0\1")

    def function(turn):
        yield "one "
        yield Artifact("log", "a")
        yield None
        yield Artifact("log", "b")
        yield Artifact("files", File("a.bin", path=tmp_path / "a"), File("b", url="https://example.com/b"))
        return "two"

    result = run(doing(function))
    texts = {
        one.name: [part.text or part.raw or part.url for part in one.parts] for one in result.task.artifacts
    }
    assert texts == {"result": ["one two"], "log": ["ab"], "files": [b"\0\1", "https://example.com/b"]}


def test_a_reply_is_a_message_and_no_artifact():
    result = returning(Reply("hello"))
    assert (result.state, result.text, result.task.artifacts) == ("TASK_STATE_COMPLETED", "hello", None)


@pytest.mark.parametrize("nothing", [None, iter([]), iter(["", None])])
def test_nothing_at_all_fails(nothing):
    with pytest.raises(TaskFailed, match="agent produced no reply"):
        returning(nothing).check()


circle = []
circle.append(circle)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (42, "type int"),
        (b"bytes", "type bytes"),
        (("a", "b"), "type tuple"),
        (Point, "type type"),
        ({"a": {1}}, "type set"),
        ([File("a", "b")], "type File"),
        ({"a": math.nan}, "not JSON"),
        ([math.inf], "not JSON"),
        ({(1, 2): 3}, "not JSON"),
        ([10**5000], "not JSON"),
        (circle, "not JSON"),
        (nested(MAX_DEPTH + 1), "nested"),
        (nested(100_000), "nested"),
        ("\ud800", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (File("\ud800", "b"), "surrogate"),
        (File("a", path="/no/such/file"), "No such file"),
        (File("a", path=os.devnull), "not a regular file"),
        (File("a", 7), "type int"),
        (File("a", url=7), "type int"),
        (Artifact("empty"), "empty Artifact"),
        (Artifact({"a": 1}, "b"), "no proper name"),
        (Reply(Reply("a")), "type Reply"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_what_cannot_be_sent_fails_with_the_reason(value, named):
    for result in (returning(value), returning(iter([value]))):
        assert result.state == "TASK_STATE_FAILED"
        assert named in result.status_text
        assert "cannot be sent" in result.status_text


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(1 << 40)
    assert "2,147,483,648 bytes" in returning(File("huge", path=file.name)).status_text


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        (InputRequired, "INPUT_REQUIRED"),
        (AuthRequired, "AUTH_REQUIRED"),
        (Rejected, "REJECTED"),
        (Failed, "FAILED"),
    ],
)
def test_an_ending_gives_its_state_and_text(kind, state):
    result = raising(kind("because"))
    assert (result.state, result.text) == (f"TASK_STATE_{state}", "because")


@pytest.mark.parametrize(
    "error",
    [ValueError("secret \ud800"), SystemExit("secret"), KeyboardInterrupt("secret"), StopIteration("secret")],
)
def test_any_other_error_is_for_the_operator_alone(error, caplog):
    result = raising(error)
    error_id = result.status_text.rstrip(".").split()[-1]
    assert result.state == "TASK_STATE_FAILED"
    assert "secret" not in result.status_text
    for report in (caplog.text, result.traceback):
        assert all(text in report for text in ("secret", error_id, result.task_id))


@pytest.mark.parametrize("state", [{"a": {1}}, [1], {"a": "x" * (1 << 20)}])
def test_a_state_that_cannot_be_stored_fails(state):
    def function(turn):
        turn.state = state
        raise InputRequired("Well?")

    result = run(doing(function))
    assert (result.state, "turn.state" in result.status_text) == ("TASK_STATE_FAILED", True)


def test_async_functions_and_generators():
    async def plain(turn):
        await asyncio.sleep(0)
        return {"a": 1}

    async def stream(turn):
        yield "a"
        await asyncio.sleep(0)
        yield "b"
        raise InputRequired("More?")

    async def exits(turn):
        sys.exit(3)

    async def times_out(turn):
        raise TimeoutError

    assert run(doing(exits)).state == run(doing(times_out)).state == "TASK_STATE_FAILED"
    assert run(doing(plain)).data == [{"a": 1}]
    result = run(doing(stream))
    assert (result.text, result.task.artifacts[0].parts[0].text) == ("More?", "ab")


@given(
    st.lists(st.sampled_from(["", "..", "../../x", "/etc/passwd", "a", "A", "a\0b"]) | st.text(), max_size=5)
)
def test_a_callers_file_name_never_picks_a_path(names):
    paths = []

    def function(turn):
        paths.extend(file.path for file in turn.files)
        assert all(file.path.resolve().name == file.name for file in turn.files)
        return [file.path.read_text() for file in turn.files]

    files = [File(name, str(number), media_type="text/plain") for number, name in enumerate(names)]
    assert run(doing(function), files=files).data == [[str(number) for number in range(len(names))]]
    assert len({path.parent for path in paths}) <= 1
    assert not any(path.parent.exists() for path in paths)


def test_after_carries_on_the_task_then_the_conversation():
    def function(turn):
        turn.session["turns"] = turn.session.get("turns", 0) + 1
        turn.progress("thinking")
        if not turn.state:
            turn.state["order"] = turn.text
            raise InputRequired("Size?")
        return [turn.state["order"], turn.session["turns"], [(said.role, said.text) for said in turn.history]]

    shop = doing(function)
    question = run(shop, "tea")
    answer = run(shop, "large", after=question)
    again = run(shop, "cake", after=answer)
    assert (question.saved, question.progress) == ({"order": "tea"}, ["thinking"])
    assert answer.data == [["tea", 2, [["user", "tea"], ["agent", "Size?"]]]]
    assert question.task_id == answer.task_id != again.task_id
    assert (again.context_id, again.saved) == (question.context_id, {"order": "cake"})


def test_an_isolated_agent_keeps_nothing():
    def function(turn):
        turn.session["turns"] = turn.session.get("turns", 0) + 1
        return [turn.session["turns"], str(turn.workdir)]

    alone = doing(function, isolated=True)
    [[turns, folder]] = run(alone, after=run(alone)).data
    assert (turns, os.path.exists(folder)) == (1, False)


def test_peers_and_tools_stand_in_for_a_hub():
    def function(turn):
        with pytest.raises(TaskFailed, match="no"):
            turn.ask("grumpy", "hi")
        with pytest.raises(RecipientNotPresent):
            turn.ask("nobody", "hi")
        with pytest.raises(KeyError, match="Did you mean 'double'"):
            turn.tools["duoble"]
        return turn.tools["double"](prompt=turn.ask("loud", turn.text).text)

    def refuse(turn):
        raise Rejected("no")

    peers = {"loud": doing(lambda turn: turn.text.upper()), "grumpy": doing(refuse)}
    result = run(
        doing(function, project="main"), "a", peers=peers, tools={"double": lambda prompt: prompt * 2}
    )
    assert result.text == "AA", result.traceback


def test_a_preview_hides_secrets_and_is_short():
    assert preview({"prompt": "hi", "data": [{"apiKey": "s3", "Password": {"a": "s3"}}]}) == (
        '{"prompt": "hi", "data": [{"apiKey": "[hidden]", "Password": "[hidden]"}]}'
    )
    assert len(preview({"prompt": "x" * 10_000, "circle": circle})) == 200
