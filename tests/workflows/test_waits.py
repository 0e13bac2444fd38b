"""Sleeps, questions and children with no hub, in plain and async agents."""

import asyncio
import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from meshgate import Artifact, File, TaskFailed, agent
from meshgate.errors import RecipientNotPresent, Timeout
from meshgate.testing import run
from tests.workflows.scenery import HOUR, PEERS, done, durable, note, note_later, pay


def test_a_sleep_whose_length_varies_on_a_replay_is_slept_once():
    def flow(turn):
        for _ in range(3):
            turn.sleep(HOUR + random.random() / 10)
        turn.sleep(datetime.now(UTC) + timedelta(days=1))
        return "awake"

    result = run(durable(flow))
    assert (result.text, result.runs, result.waited) == ("awake", 5, timedelta(days=1))


def test_swallowing_the_suspension_cannot_carry_the_function_on():
    def flow(turn):
        yield "a"
        try:
            turn.sleep(HOUR)
        except BaseException:
            for attempt in (
                lambda: turn.step(pay, 0),
                lambda: turn.progress("x"),
                lambda: turn.start("shout"),
            ):
                with pytest.raises(BaseException, match=r"^$"):
                    attempt()
            yield "swallowed"
        yield turn.step(pay, 1)

    result = run(durable(flow), peers=PEERS)
    assert (result.text, result.progress, done) == ("apay 1#1", [], ["pay 1"])


@pytest.mark.parametrize("words", [["x", "y"], ["x"], ["a", "b", "c"], ["ab"]])
def test_output_that_differs_on_a_replay_replaces_what_was_stored(words):
    versions = iter([["a", "b"], words])

    def flow(turn):
        yield from next(versions)
        yield Artifact("more", "m")
        turn.sleep(HOUR)

    artifacts = run(durable(flow)).task.artifacts
    assert [(one.name, one.parts[0].text) for one in artifacts] == [("result", "".join(words)), ("more", "m")]


def test_each_question_gets_its_own_answer_and_says_who_gave_it():
    def flow(turn):
        first, second = turn.question("Sure?"), turn.question("Sure?", to=["dana", "group:finance"])
        return [first.by.name, first.data, first.files[0].path.read_text(), second.text, second.by.name]

    flow = durable(flow)
    asked = run(flow, sender="ann")
    assert (asked.state, asked.text) == ("TASK_STATE_INPUT_REQUIRED", "Sure?")
    waiting = run(flow, data={"a": 1}, files=[File("f", "signed")], after=asked)
    assert (waiting.state, waiting.questions) == ("TASK_STATE_WORKING", ["Sure?"])
    assert run(flow, "yes", sender="eve", after=waiting).data == [["ann", [{"a": 1}], "signed", "yes", "eve"]]


def test_a_question_times_out():
    def flow(turn):
        with pytest.raises(Timeout, match="Nobody answered"):
            turn.question("Pay?", to="dana", timeout=timedelta(days=3))
        return turn.question("Then?").text

    result = run(durable(flow), answers=[None, "drop it"])
    assert (result.text, result.waited) == ("drop it", timedelta(days=3))


def test_a_wait_that_timed_out_does_so_again_though_the_child_has_ended():
    def flow(turn):
        child = turn.start("slow")
        try:
            first = child.result(timeout=60).text
        except Timeout:
            first = "late"
        return [first, child.result(timeout=2 * HOUR).text]

    result = run(durable(flow), peers=PEERS, crash=True)
    assert (result.data, result.waited) == ([["late", "at last"]], timedelta(hours=1))


@pytest.mark.parametrize("is_durable", [False, True])
def test_children_fail_ask_and_are_cancelled(is_durable):
    def flow(turn):
        with pytest.raises(TaskFailed, match="I will not"):
            turn.start("shout", "no").result()
        with pytest.raises(RecipientNotPresent):
            turn.start("nobody")
        with pytest.raises(TaskFailed, match="CANCELED"):
            turn.start("slow").cancel().result()
        with pytest.raises(Timeout):
            turn.ask("slow", "hi", timeout=60)
        child, reply = turn.start("curious", "tea"), turn.ask("careful", "hi")
        texts = [child.result().text, child.answer("green").result().text, reply.text]
        return [*texts, turn.ask("careful", "yes", reply_to=reply).text]

    result = run(agent(flow, durable=is_durable), peers=PEERS, answers=["!"])
    assert result.check().data == [["Which?", "tea green", "Sure?", "yes!"]]


def test_a_tool_is_called_once_and_inside_a_step_once_for_each_attempt():
    def use(tool):
        if tool(prompt="inner").endswith("#2"):
            raise OSError

    def flow(turn):
        text = turn.tools["note"](prompt="outer")
        turn.step(use, turn.tools["note"], retries=1, key="use")
        return str(text)

    assert run(durable(flow), tools={"note": note}, crash=True).text == "outer#1"
    assert done == ["outer", "inner", "inner"]


def test_a_test_is_told_when_a_replay_asks_something_else():
    with pytest.raises(AssertionError, match="work out in a step whatever varies"):
        run(durable(lambda turn: turn.ask("shout", str(uuid.uuid4()))), peers=PEERS)


def test_waits_side_by_side_take_as_long_as_the_longest():
    async def branch(turn, word, hours):
        await turn.step(note_later, word)
        await turn.sleep(hours * HOUR)
        return (await turn.ask("shout", word)).text

    async def flow(turn):
        child = await turn.start("slow")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch(turn, word, 2)) for word in "ab"]
            others = await asyncio.gather(child.result(), turn.question("Well?"))
        return [*(task.result() for task in tasks), *(one.text for one in others), bool(child.task_id)]

    result = run(durable(flow), peers=PEERS, answers=["fine"])
    assert (result.check().data, result.waited) == ([["A", "B", "at last", "fine", True]], timedelta(hours=2))
    assert sorted(done) == ["a", "b", "shout a", "shout b"]


def test_the_loser_of_a_race_loses_again_on_a_replay():
    async def flow(turn):
        answer, alarm = asyncio.create_task(turn.question("Pay?")), asyncio.create_task(turn.sleep(HOUR))
        [winner], [loser] = await asyncio.wait([answer, alarm], return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await turn.sleep(2 * HOUR)
        return "answered" if winner is answer else "too late"

    assert run(durable(flow), answers=["yes"]).text == "answered"
    assert run(durable(flow), answers=[None]).text == "too late"
