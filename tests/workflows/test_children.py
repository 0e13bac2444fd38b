"""Children on a real hub: lent slots, bounds, restarts, and what enters a project's history."""

import os
import signal

import pytest

from meshgate import Hub
from tests.gateway.caller import Caller, Flag, read, said, state, text
from tests.support.hubs import RunningHub, until

AGENTS = """
import os, time
from concurrent.futures import ThreadPoolExecutor
from meshgate import Failed, InputRequired, agent
from meshgate.errors import MeshgateError

@agent(concurrency=1)
def fib(turn):
    n = int(turn.text)
    try:
        halves = [turn.start("fib", str(n - less)) for less in (1, 2)] if n > 1 else []
        return str(sum(int(one.result().text) for one in halves) if halves else n)
    except MeshgateError as error:
        raise Failed(str(error)) from None

@agent(concurrency=1)
def deep(turn):
    try:
        return turn.ask("deep", "on").text
    except MeshgateError as error:
        raise Failed(str(error)) from None

@agent(concurrency=1, retries=1)
def gated(turn):
    with open(turn.text + ".starts", "a") as starts:
        starts.write(".")
    while not os.path.exists(turn.text) and not turn.cancelled.wait(0.01):
        pass
    return turn.task_id

@agent(retries=1)
def parent(turn):
    with open(turn.text + ".parents", "a") as starts:
        starts.write(".")
    return turn.start("gated", turn.text).result().text

@agent
def brood(turn):
    with ThreadPoolExecutor(8) as pool:
        starts = [pool.submit(turn.start, "gated", turn.text) for _ in range(1010)]
    refusals = [error for one in starts if (error := one.exception())]
    return f"{len(starts) - len(refusals)}: {refusals[0]}"

@agent(project="main", isolated=True)
def meeting(turn):
    with open(turn.text, "a") as present:
        present.write(".")
    while os.path.getsize(turn.text) < 3 and not turn.cancelled.wait(0.01):
        pass
    return "met"

@agent(project="main")
def front(turn):
    name, _, words = turn.text.partition(" ")
    with ThreadPoolExecutor() as pool:
        return " ".join(pool.map(lambda _: turn.ask(name, words).text, range(3 if name == "meeting" else 1)))

@agent(project="main")
def clerk(turn):
    if turn.text == "book":
        raise InputRequired("How many nights?")
    return f"{turn.text} nights in {turn.task_id}"

@agent(project="main", durable=True)
def traveller(turn):
    question = turn.ask("clerk", "book")
    booked = turn.ask("clerk", "3", reply_to=question.ref)
    turn.question("Fine?")
    return f"{booked.text} {question.ref}"

@agent(project="main")
def echo(turn):
    return f"{turn.sender} for {turn.caller.name}: {turn.text}"
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("children"), AGENTS) as running:
        yield running


def test_recursion_in_one_slot_does_not_deadlock_and_stops_at_a_depth_of_8(hub):
    caller = Caller(hub, "fib")
    tasks = [caller.send("6", wait=False) for _ in range(3)]
    assert [text(caller.once(task, "COMPLETED")) for task in tasks] == ["8"] * 3
    assert "more than 8 deep" in said(hub.send("deep"))


def test_asks_from_several_threads_to_an_isolated_agent_run_side_by_side(hub, tmp_path):
    assert text(hub.send("front", f"meeting {tmp_path / 'room'}")) == "met met met"


def test_one_root_has_1000_unfinished_descendants_which_end_with_it(hub, tmp_path):
    assert text(hub.send("brood", str(tmp_path / "never"))).startswith("1000: One task may have 1,000")
    assert [read(hub, "tasks", taskState=one)["taskTotal"] for one in ("submitted", "working")] == [0, 0]


def test_a_call_for_a_member_is_in_the_history_and_its_callee_knows_for_whom(hub):
    with Hub(hub.url) as client, client.join("main", "dana") as dana:
        assert dana.ask("front", "echo hello").text == "front for dana: hello"
        assert [one.sender for one in dana.history(limit=4)] == ["dana", "front", "echo", "front"]


def test_a_replay_does_not_answer_a_childs_question_again(hub):
    with Hub(hub.url) as client, client.join("main", "fay") as fay:
        question = fay.ask("traveller", "go")
        *_, booked_in, asked_in = fay.ask("traveller", "yes", reply_to=question.ref).text.split()
        assert booked_in == asked_in
        assert [one.text for one in fay.history(limit=8)].count("3") == 1


def test_a_call_to_a_member_who_is_away_waits_in_its_mailbox(hub):
    with Hub(hub.url) as client:
        client.join("main", "erik").close()
        until(lambda: "erik" not in str(hub.http.get(f"{hub.url}/v1/peers?project=main").json()["peers"]))
        task = Caller(hub, "front").send("erik well?", wait=False)
        until(lambda: hub.http.get(f"{hub.url}/v1/peers?project=main").json()["mailboxes"])
        with client.join("main", "erik") as erik:
            asked = erik.receive(15)
            erik.send("front", "yes", reply_to=asked.ref)
    assert text(Caller(hub, "front").once(task, "COMPLETED")) == "yes"


def test_a_parent_that_starts_again_finds_its_child(hub, tmp_path):
    gate, caller = Flag(tmp_path / "gate"), Caller(hub, "parent")
    task = caller.send(str(gate), wait=False)
    Flag(tmp_path / "gate.starts").marked()
    before = read(hub, "tasks")["taskTotal"]
    os.kill(int(read(hub, "workers")[0]["label"].rpartition(":")[2]), signal.SIGKILL)
    Flag(tmp_path / "gate.parents").marked(2)
    gate.set()
    child = text(caller.once(task, "COMPLETED"))
    assert (read(hub, "tasks")["taskTotal"], state({"status": read(hub, "task", id=child)})) == (
        before,
        "COMPLETED",
    )
