"""What a worker says on its socket."""

import asyncio
import itertools
import threading
from pathlib import Path

import pytest

from meshgate import InputRequired, agent
from meshgate.agents.runtime import loop, sessions
from meshgate.agents.runtime import worker as worker_module
from meshgate.agents.runtime.run import WINDOW_BYTES
from tests.agents.scripted import ScriptedHub
from tests.support.hubs import until


@pytest.fixture
def hub(tmp_path):
    with ScriptedHub(tmp_path) as hub:
        yield hub


@agent
def echo(turn):
    return turn.text


@agent
def words(turn):
    yield from turn.text.split()


def shapes(frames):
    return [(one["parts"][0]["text"], one.get("append", False), one.get("last", False)) for one in frames]


def test_a_returned_text_is_one_last_chunk(hub):
    hub.worker(echo)
    socket = hub.accept().welcome()
    socket.start("echo")
    ids = {"task": "t", "run": 1}
    assert socket.until("end") == [
        {"type": "chunk", **ids, "number": 1, "artifact": "result", "parts": [{"text": "hi"}], "last": True},
        {"type": "end", **ids, "number": 2, "state": "TASK_STATE_COMPLETED"},
    ]


def test_yielded_words_append_and_are_closed(hub):
    hub.worker(words)
    socket = hub.accept().welcome()
    socket.start("words", text="a b c")
    assert shapes(socket.until("end")[:-1]) == [
        ("a", False, False),
        ("b", True, False),
        ("c", True, False),
        ("", True, True),
    ]


def test_a_chunk_does_not_wait_for_the_next(hub):
    @agent
    def slow(turn):
        yield "first"
        turn.cancelled.wait()

    hub.worker(slow)
    socket = hub.accept().welcome()
    socket.start("slow")
    assert socket.next()["parts"] == [{"text": "first"}]


def test_no_turn_or_result_waits_behind_a_turn_that_blocks(hub):
    stuck = agent(name="stuck")(lambda turn: turn.cancelled.wait())
    hub.worker(echo, stuck)
    socket = hub.accept().welcome()
    for number in range(100):
        socket.start(("echo", "stuck")[number % 2], task=str(number))
    assert {socket.until("end")[-1]["task"] for _ in range(50)} == {str(n) for n in range(0, 100, 2)}


def test_after_a_drop_it_resends_only_what_is_not_stored(hub):
    calls = []

    @agent
    def counted(turn):
        calls.append(turn.task_id)
        yield from "abc"

    worker = hub.worker(counted, echo)
    first = hub.accept().welcome()
    first.start("counted")
    sent = first.until("end")
    first.send("stored", count=2)
    first.connection.close()
    second = hub.accept()
    assert (second.offer["holding"], second.offer["worker"]) == ([["t", 1]], first.offer["worker"])
    second.welcome().start("counted")
    assert second.until("end") == sent[2:]
    second.send("stored", count=3)
    until(lambda: worker.turns == 0)
    assert calls == ["t"]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_fast_generator_is_slowed_and_closed_on_stop(hub, kind):
    made, closed = itertools.count(), threading.Event()

    def plain(turn):
        try:
            while True:
                next(made)
                yield "x" * 1000
        finally:
            closed.set()

    async def asynchronous(turn):
        try:
            while True:
                next(made)
                yield "x" * 1000
        finally:
            closed.set()

    hub.worker(agent(name="flood")(plain if kind == "plain" else asynchronous))
    socket = hub.accept().welcome()
    socket.start("flood")
    numbers = []
    for _ in range(3):
        before = len(numbers)
        numbers.append(socket.next()["number"])
        with pytest.raises(TimeoutError):
            while True:
                numbers.append(socket.next(0.2)["number"])
        assert len(numbers) - before <= WINDOW_BYTES // 1000
        socket.send("stored", count=len(numbers) - before)
    assert numbers == list(range(1, len(numbers) + 1))
    socket.send("stop", task="t", run=1)
    assert closed.wait(15)
    assert next(made) <= 4 * WINDOW_BYTES // 1000


def test_output_after_stop_is_dropped(hub):
    began, returning = threading.Event(), threading.Event()

    @agent
    def late(turn):
        began.set()
        turn.cancelled.wait()
        turn.progress("late")
        returning.set()
        return "late"

    hub.worker(late, echo)
    socket = hub.accept().welcome()
    socket.start("late")
    assert began.wait(15)
    socket.send("stop", task="t", run=1)
    assert returning.wait(15)
    socket.start("echo", task="next")
    assert {frame["task"] for frame in socket.until("end")} == {"next"}


def test_save_returns_only_once_stored_and_a_question_saves(hub):
    saved = threading.Event()

    @agent
    def asks(turn):
        turn.state["n"] += 1
        turn.save()
        saved.set()
        turn.state["n"] += 1
        raise InputRequired("Which?")

    hub.worker(asks)
    socket = hub.accept().welcome()
    socket.start("asks", state={"n": 1})
    assert socket.next()["state"] == {"n": 2}
    assert not saved.wait(0.1)
    socket.send("stored", count=1)
    save, end = socket.until("end")
    assert (save["state"], end["state"], end["parts"]) == (
        {"n": 3},
        "TASK_STATE_INPUT_REQUIRED",
        [{"text": "Which?"}],
    )


def test_output_over_the_hubs_limit_fails_the_task(hub):
    hub.worker(words)
    socket = hub.accept().welcome(limit=1000)
    socket.start("words", text="word " * 1000)
    end = socket.until("end")[-1]
    assert end["state"] == "TASK_STATE_FAILED"
    assert "more than 1,000 bytes" in end["parts"][0]["text"]


def test_a_refusal_is_final(hub):
    hub.worker(echo)
    hub.accept().send("refusal", message="That name is taken.")
    assert "That name is taken." in str(hub.failures.get(timeout=15))


def test_draining_finishes_a_turn_that_was_on_its_way(hub, monkeypatch):
    monkeypatch.setattr(worker_module, "_DRAINED_SECONDS", 30)
    worker = hub.worker(echo)
    socket = hub.accept().welcome()
    leaving = threading.Thread(target=lambda: (worker.drain(30), worker.close()))
    until(lambda: worker._outbox.link)
    leaving.start()
    assert socket.next() == {"type": "drain"}
    socket.start("echo")
    socket.send("drained")
    assert len(socket.until("end")) == 2
    assert leaving.is_alive()
    socket.send("stored", count=2)
    assert socket.next() == {"type": "leave"}
    leaving.join()


@agent
def folder(turn):
    turn.session["turns"] = turn.session.get("turns", 0) + 1
    (turn.workdir / "note").touch()
    return {"turns": turn.session["turns"], "folder": str(turn.workdir)}


def visit(socket, task, session):
    socket.start("folder", task=task, session=session)
    frames = socket.until("end")
    socket.send("stored", count=len(frames))
    return frames[0]["parts"][0]["data"]


@pytest.mark.parametrize("how", ["told", "idle"])
def test_a_closed_session_loses_its_dict_and_folder(hub, how, monkeypatch):
    monkeypatch.setattr(worker_module, "_SWEEP_SECONDS", 0.02)
    hub.worker(folder)
    socket = hub.accept().welcome()
    first, other, second = visit(socket, "1", "a"), visit(socket, "2", "b"), visit(socket, "3", "a")
    assert (second, other["turns"]) == (first | {"turns": 2}, 1)
    if how == "told":
        socket.send("closesession", session="a")
    else:
        monkeypatch.setattr(sessions, "IDLE_SECONDS", 0)
    until(lambda: not Path(first["folder"]).exists())
    assert visit(socket, "4", "a")["turns"] == 1


def test_async_turns_share_a_loop_and_stop_cancels_them(hub, monkeypatch):
    monkeypatch.setattr(loop, "BLOCKED_SECONDS", 30)
    loops, cancelled = [], threading.Event()

    @agent
    async def sleeper(turn):
        loops.append(asyncio.get_running_loop())
        try:
            await asyncio.sleep(float(turn.text))
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return "awake"

    hub.worker(sleeper)
    socket = hub.accept().welcome()
    socket.start("sleeper", task="long", text="1000")
    socket.start("sleeper", task="short", text="0")
    assert socket.until("end")[0]["task"] == "short"
    until(lambda: len(loops) == 2)
    socket.send("stop", task="long", run=1)
    assert cancelled.wait(15)
    assert loops[0] is loops[1]


def test_a_coroutine_that_blocks_does_not_stall_later_turns(hub, monkeypatch):
    monkeypatch.setattr(loop, "BLOCKED_SECONDS", 0.1)
    blocking = threading.Event()

    @agent
    async def rude(turn):
        if turn.text == "block":
            blocking.set()
            turn.cancelled.wait()
        return "done"

    hub.worker(rude)
    socket = hub.accept().welcome()
    socket.start("rude", task="first", text="block")
    assert blocking.wait(15)
    socket.start("rude", task="second")
    assert socket.until("end")[0]["task"] == "second"


def test_a_stopped_turn_counts_as_abandoned_until_it_returns(hub):
    began, release = threading.Event(), threading.Event()

    @agent
    def hangs(turn):
        began.set()
        release.wait(30)

    worker = hub.worker(hangs)
    socket = hub.accept().welcome()
    socket.skipped.clear()
    socket.start("hangs")
    assert began.wait(15)
    socket.send("stop", task="t", run=1)
    assert (socket.next(), worker.abandoned) == ({"type": "health", "abandoned": 1}, 1)
    socket.connection.close()
    socket = hub.accept().welcome()
    socket.skipped.clear()
    assert socket.next() == {"type": "health", "abandoned": 1}
    release.set()
    assert (socket.next(), worker.abandoned) == ({"type": "health", "abandoned": 0}, 0)


def test_a_worker_offers_to_isolate_and_passes_the_count_on(hub):
    counts = []
    hub.worker(echo, on_isolate=counts.append, apart=True)
    socket = hub.accept().welcome()
    assert (socket.offer["isolates"], socket.offer["apart"]) == (True, True)
    socket.send("isolate", count=3)
    until(lambda: counts == [3])


def test_a_turn_sees_its_caller_and_the_rest_of_the_request(hub):
    @agent
    def sees(turn):
        caller = turn.caller
        request = [turn.request_metadata, turn.extensions, turn.headers["X-Team"], turn.reference_task_ids]
        return [caller.id, caller.name, caller.groups, turn.session_id, *request, turn.history[0].text]

    hub.worker(sees)
    socket = hub.accept().welcome()
    history = [{"messageId": "h", "role": "ROLE_USER", "parts": [{"text": "before"}]}]
    details = {"groups": ["g"], "metadata": {"a": 1}, "extensions": ["urn:e"], "headers": {"x-team": "hr"}}
    socket.start(
        "sees", callerId="i", callerName="n", conversation="k", details=details | {"history": history}
    )
    assert socket.next()["parts"][0]["data"] == [
        "i",
        "n",
        ["g"],
        "k",
        {"a": 1},
        ["urn:e"],
        "hr",
        [],
        "before",
    ]


def test_output_too_large_for_a_hub_that_came_back_fails_its_task(hub):
    @agent
    def large(turn):
        return "x" * (4 << 20)

    worker = hub.worker(large)
    socket = hub.accept().welcome()
    socket.start("large")
    socket.until("end")
    socket.connection.close()
    socket = hub.accept().welcome(limit=1000)
    end = socket.next()
    assert (end["type"], end["number"], end["state"]) == ("end", 1, "TASK_STATE_FAILED")
    assert "1,000 bytes" in end["parts"][0]["text"]
    socket.send("stored", count=1)
    until(lambda: worker.turns == 0)
