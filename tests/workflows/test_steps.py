"""`turn.step` with no hub: what is stored, and how a replay finds it."""

import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Annotated

import pydantic
import pytest

from meshgate import File, Rejected
from meshgate.testing import run
from tests.workflows.scenery import HOUR, done, durable, fail, note, note_later, pay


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


def test_an_annotation_may_hold_what_cannot_be_hashed():
    def price() -> Annotated[Decimal, {"unit": "EUR"}]:
        return Decimal("1.10")

    assert run(durable(lambda turn: repr(turn.step(price)))).text == "Decimal('1.10')"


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
