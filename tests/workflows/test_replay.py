"""Durable agents with no hub: `meshgate.testing.run` suspends them at every wait, and can crash them."""

import asyncio
import itertools
import os
import random
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate import Artifact, File, InputRequired, Rejected, TaskFailed, agent
from meshgate.errors import RecipientNotPresent, Timeout
from meshgate.testing import run

HOUR = 3600
done = []


@pytest.fixture(autouse=True)
def _nothing_done():
    done.clear()


def durable(function):
    return agent(function, name="flow", durable=True)


def note(what):
    done.append(what)
    return f"{what}#{len(done)}"


async def note_later(what):
    await asyncio.sleep(0)
    return note(what)


def pay(amount):
    return note(f"pay {amount}")


@agent
def shout(turn):
    note(f"shout {turn.text}")
    if turn.text == "no":
        raise Rejected("I will not.")
    return turn.text.upper()


@agent(durable=True)
def slow(turn):
    turn.sleep(HOUR)
    return "at last"


@agent
def curious(turn):
    if not turn.state:
        turn.state["first"] = turn.text
        raise InputRequired("Which?")
    return f"{turn.state['first']} {turn.text}"


@agent(durable=True)
def careful(turn):
    return turn.question("Sure?").text + turn.question("Boss?", to="boss").text


PEERS = {"shout": shout, "slow": slow, "curious": curious, "careful": careful}


@dataclass
class Order:
    total: Decimal
    items: list[str]


class Receipt(pydantic.BaseModel):
    at: datetime


class Declined(Exception):
    def __init__(self, code, *, card):
        super().__init__(f"{card} was declined")
        self.code, self.connection = code, object()


# Any program gives the output of its plain form, and does each thing once.

MOVES = st.lists(
    st.tuples(
        st.sampled_from(["step", "sleep", "ask", "start", "question", "say", "report", "fail"]),
        st.sampled_from("ab"),
    ),
    min_size=1,
    max_size=8,
)


def fail(what):
    raise KeyError(note(what))


def plain_form(moves):
    def flow(turn):
        for move, word in moves:
            try:
                value = call(turn, move, word, note)
            except KeyError as error:
                value = error.args[0]
            yield f"{getattr(value, 'text', value)};"

    return flow


def async_form(moves):
    async def flow(turn):
        for move, word in moves:
            try:
                value = call(turn, move, word, note_later)
                value = value if move in ("say", "report") else await value
            except KeyError as error:
                value = error.args[0]
            yield f"{getattr(value, 'text', value)};"

    return flow


def call(turn, move, word, step):
    return {
        "step": lambda: turn.step(step, word),
        "fail": lambda: turn.step(fail, word),
        "sleep": lambda: turn.sleep(HOUR),
        "ask": lambda: turn.ask("shout", word),
        "start": lambda: turn.start("shout", word).result(),
        "question": lambda: turn.question(word),
        "report": lambda: turn.progress(word),
        "say": lambda: word,
    }[move]()


@settings(max_examples=60)
@given(MOVES, st.sampled_from([plain_form, async_form]), st.booleans())
def test_any_program_does_each_thing_once_and_says_each_thing_once(moves, form, crash):
    done.clear()
    effects, said, answers = [], "", itertools.count()
    for move, word in moves:
        if move in ("step", "fail", "ask", "start"):
            effects.append(word if move in ("step", "fail") else f"shout {word}")
        by_move = {"step": f"{word}#{len(effects)}", "ask": word.upper(), "say": word}
        by_move |= {"fail": by_move["step"], "start": by_move["ask"]}
        said += f"{next(answers) if move == 'question' else by_move.get(move)};"
    result = run(durable(form(moves)), peers=PEERS, answers=map(str, range(8)), crash=crash)
    assert (result.check().text, done) == (said, effects)
    assert result.progress == [word for move, word in moves if move == "report"]
    assert result.waited == timedelta(hours=sum(move == "sleep" for move, _ in moves))
    assert result.runs > sum(move in ("sleep", "ask", "start", "question") for move, _ in moves)


# Steps.


def test_a_result_comes_back_as_its_annotated_type_on_the_first_run_too():
    seen = []

    def load() -> Order:
        return Order(Decimal("1.10"), ["tea"])

    def receipt() -> "Receipt | None":
        return Receipt(at=datetime(2030, 1, 1, tzinfo=UTC))

    def pair():
        return (1, {2: 7.0})

    def flow(turn):
        seen.append([turn.step(load), turn.step(receipt), repr(turn.step(pair))])
        turn.sleep(HOUR)
        return "ok"

    run(durable(flow)).check()
    assert seen == [[load(), receipt(), "[1, {'2': 7.0}]"]] * 2


def test_a_step_cannot_change_its_arguments():
    def spoil(order, notes):
        order.items.append("stray")
        notes["a"].append(1)

    def flow(turn):
        order, notes = Order(Decimal(1), []), {"a": []}
        turn.step(spoil, order, notes=notes)
        return [order.items, notes]

    assert run(durable(flow)).data == [[[], {"a": []}]]


def test_after_a_deploy_an_added_step_runs_and_a_removed_one_is_passed_over():
    def old(turn):
        turn.step(note, "removed")
        turn.sleep(1)
        turn.step(pay, 5)
        turn.question("Go on?")

    def new(turn):
        values = [turn.step(note, "added"), turn.step(pay, 6), turn.step(pay, 5)]
        turn.sleep(HOUR)
        return [*values, turn.question("Go on?").text]

    result = run(durable(new), "yes", after=run(durable(old)))
    assert result.data == [["added#3", "pay 6#4", "pay 5#2", "yes"]]
    assert result.waited == timedelta(hours=1)


def test_sets_files_paths_and_the_turn_are_the_same_arguments_on_a_replay():
    def use(*_):
        return note("used")

    def flow(turn):
        [file] = turn.files
        words = set(random.sample("abcdefgh", 8))
        turn.step(partial(use, turn), words, {1: 2}, file, file.path, str(turn.workdir / "x"), b"raw", pay)
        turn.sleep(HOUR)
        return "ok"

    assert run(durable(flow), files=[File("a.txt", "a")], crash=True).check().runs == 4
    assert done == ["used"]


KEYS = """
import tempfile, pydantic
from meshgate import agent, testing

WORDS = set("abcdefgh")

class Model(pydantic.BaseModel):
    words: set[str]

@agent(durable=True)
def flow(turn):
    turn.step(len, [WORDS, Model(words=WORDS), turn.workdir])
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        turn.start("flow", data=WORDS, files=[file.name])
    turn.question("?")

task = testing.run(flow, peers={"flow": flow})._task
print(len(task.journal), *task.journal, task.calls[0].key)
"""


def test_keys_are_the_same_in_another_process(tmp_path):
    envs = [{"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "TMPDIR": str(tmp_path)}]
    first, second = (
        subprocess.check_output([sys.executable, "-c", KEYS], env=os.environ | env) for env in envs
    )
    assert (first, first[:2]) == (second, b"2 ")


def test_a_step_with_a_key_is_given_the_very_client():
    client = Order(Decimal(0), [threading.Lock()])
    assert (
        run(durable(lambda turn: str(turn.step(lambda one: one is client, client, key="k")))).text == "True"
    )


def test_retries_end_with_the_last_error_which_is_replayed_and_the_step_id_is_stable():
    seen, ids = [], []

    def charge(turn):
        ids.append(turn.step_id)
        raise Declined(len(ids), card="visa")

    def flow(turn):
        for _ in range(2):
            try:
                turn.step(charge, turn, retries=2)
            except Declined as error:
                seen.append((type(error), str(error), error.code, error.connection))
        turn.sleep(HOUR)
        return "ok"

    run(durable(flow)).check()
    assert seen == [(Declined, "visa was declined", code, None) for code in (3, 6)] * 2
    assert ids == [ids[0]] * 3 + [ids[3]] * 3
    run(durable(flow))
    assert len(set(ids)) == 4


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (lambda: open("/no/such/file"), FileNotFoundError),  # noqa: SIM115
        (lambda: b"\xff".decode(), UnicodeDecodeError),
        (lambda: Receipt(at="never"), ValueError),
        (lambda: next(iter(())), StopIteration),
    ],
)
def test_errors_that_are_hard_to_make_keep_their_class_and_text(action, kind):
    seen = []

    def flow(turn):
        with pytest.raises(kind) as caught:
            turn.step(action, key="it")
        seen.append(str(caught.value))
        turn.sleep(HOUR)
        return "ok"

    with pytest.raises(kind) as original:
        action()
    run(durable(flow)).check()
    assert seen == [str(original.value)] * 2


def test_a_replayed_error_shows_the_operator_where_it_came_from():
    result = run(durable(lambda turn: turn.step(fail, "x")), crash=True)
    assert "raise KeyError(note(what))" in result.traceback
    assert "KeyError" not in result.status_text


def test_rejecting_inside_a_step_is_not_retried():
    def refuse():
        raise Rejected(note("no"))

    result = run(durable(lambda turn: turn.step(refuse, retries=3)), crash=True)
    assert (result.state, result.text, done) == ("TASK_STATE_REJECTED", "no#1", ["no"])


def test_steps_on_threads_are_known_by_their_keys_and_a_wait_lets_them_finish():
    release = threading.Event()

    def late(number):
        release.wait(10)
        threading.Event().wait(0.1)
        return note(number)[0]

    def flow(turn):
        with ThreadPoolExecutor() as pool:
            barrier = threading.Barrier(4)
            begin = (lambda: None) if release.is_set() else barrier.wait
            futures = [
                pool.submit(turn.step, lambda n=n: (begin(), late(n))[1], key=f"n{n}") for n in range(3)
            ]
            begin()
            release.set()
            turn.sleep(HOUR)
            return [future.result() for future in futures]

    assert run(durable(flow)).data == [["0", "1", "2"]]
    assert sorted(done) == [0, 1, 2]


def test_a_plain_function_may_have_a_coroutine_as_a_step():
    assert run(durable(lambda turn: turn.step(note_later, "a")), crash=True).text == "a#1"


# Waits.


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


# Async agents.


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


# Bad input.


def in_thread(function):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


def wrong() -> int:
    return "seven"


def lock() -> threading.Event:
    return note("ran")


async def forgets(turn):
    turn.sleep(HOUR)
    await turn.step(note, "ran")


async def twins(turn):
    async def branch():
        return await turn.step(asyncio.sleep, 0.01)

    await asyncio.gather(branch(), branch())


MISUSES = [
    (lambda turn: turn.step(lambda: turn.sleep(1), key="k"), "inside the step .*Move it out"),
    (lambda turn: turn.step(lambda: turn.question("?"), key="k", retries=5), "inside the step .*Move it out"),
    (lambda turn: turn.step(lambda: turn.ask("shout"), key="k"), "inside the step k.*Move it out"),
    (lambda turn: turn.step(turn.ask, "shout"), "ask cannot be a step.*Call it directly"),
    (lambda turn: turn.step(lambda: turn.step(pay, 1), key="k"), "Call the function directly"),
    (lambda turn: turn.step(lambda: 1), 'key="pay"'),
    (lambda turn: turn.step("paid"), r"Write turn.step\(pay, order\)"),
    (lambda turn: turn.step(pay, object()), "could not recognise .* key="),
    (lambda turn: turn.step(pay, 1, retries=-1), "whole number of retries"),
    (lambda turn: turn.step(pay, 1, key=7), "takes a str as its key"),
    (lambda turn: in_thread(lambda: turn.step(pay, 1)), "another thread.*key="),
    (lambda turn: turn.step(object), "cannot be stored.*Return JSON values"),
    (lambda turn: turn.step(float, "nan"), "cannot be stored"),
    (lambda turn: turn.step(pow, -10, 4299), "cannot be stored"),
    (lambda turn: turn.step(chr, 0xD800), "cannot be stored"),
    (lambda turn: turn.step(str.ljust, "", 9 << 20), "the limit is 8,"),
    (lambda turn: turn.step(wrong), "does not fit its annotation: Expected `int`"),
    (lambda turn: turn.step(lock), "declares a result that cannot be stored"),
    (lambda turn: turn.step_id, "only inside a step"),
    (lambda turn: turn.sleep("1h"), "seconds or a timedelta"),
    (lambda turn: turn.sleep(float("nan")), "seconds or a timedelta"),
    (lambda turn: turn.question("Pay?", to=[]), "who may answer"),
    (lambda turn: turn.question(""), "the text to ask"),
    (lambda turn: turn.start("shout", {"a": 1}), "Use data="),
    (lambda turn: turn.start("shout", data=object()), "cannot send that data"),
    (lambda turn: turn.ask(shout, "hi"), "names of an agent"),
    (forgets, "never awaited. Write: await turn.sleep"),
    (twins, "Two asyncio tasks.*key="),
]


@pytest.mark.parametrize(("function", "cure"), MISUSES)
def test_misuse_fails_the_task_and_says_what_to_write(function, cure):
    with pytest.raises(TaskFailed, match=cure):
        run(durable(function), peers=PEERS).check()
    assert done == []


@pytest.mark.parametrize(
    "use", [lambda turn: turn.step(pay, 1), lambda turn: turn.sleep(1), lambda turn: turn.question("?")]
)
def test_an_agent_that_is_not_durable_is_told_to_be(use):
    assert "Write @agent(durable=True)" in run(agent(use, name="plain")).status_text
