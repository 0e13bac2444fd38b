"""Children, large files and logs, from turns on a real hub."""

import asyncio
import hashlib
import logging
import threading
import tracemalloc
from logging.handlers import BufferingHandler

import pytest

from meshgate import File, InputRequired, TaskFailed, agent
from meshgate.agents.runtime import worker
from meshgate.errors import BadRequest, Conflict, DeliveryFailed, RecipientNotPresent, Timeout
from meshgate.testing import temporary_hub
from meshgate.wire.worker import MAX_LOG_BYTES
from tests.agents.scripted import ScriptedHub
from tests.support.hubs import until

scripts = {}


@agent(project="main", isolated=True)
def actor(turn):
    """Does what the test has filed under the text."""
    return scripts[turn.text](turn)


@agent(project="main", durable=True)
def lasting(turn):
    return scripts[turn.text](turn)


@agent
def loner(turn):
    return scripts[turn.text](turn)


def cue(function):
    scripts[text := f"script {len(scripts)}"] = function
    return text


@pytest.fixture(scope="module")
def hub():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker, "HOLD_SECONDS", 0.1)
        with temporary_hub(actor, lasting, loner, max_output_bytes=8 << 20, max_file_bytes=40 << 20) as hub:
            yield hub


def play(hub, function, who=actor, **options):
    return hub.remote(who).send(cue(function), **options)


def test_children_run_side_by_side_for_the_parents_caller_even_outside_a_project(hub):
    barrier = threading.Barrier(3)

    def meet(turn):
        barrier.wait(20)
        return [turn.caller.id, turn.sender, turn.data[0]]

    def parent(turn):
        children = [turn.start("actor", cue(meet), data={"n": n}) for n in range(3)]
        assert all(child.result().task_id == child.task_id for child in children)
        return [
            child.result().data[0] == [turn.caller.id, "loner", {"n": n}] for n, child in enumerate(children)
        ]

    assert play(hub, parent, loner).data == [[True] * 3]


def test_an_ask_gives_five_megabytes_and_data(hub):
    def large(turn):
        yield "x" * 5_000_000
        yield {"a": 1}

    def parent(turn):
        reply = turn.ask("loner", cue(large))
        return [len(reply.text), reply.text[-9:], reply.data, reply.sender, reply.ref == reply.task_id]

    assert play(hub, parent).data == [[5_000_008, 'x\n{"a":1}', [{"a": 1}], "loner", True]]


@pytest.mark.parametrize("who", [actor, lasting])
@pytest.mark.parametrize("on_mesh", [False, True])
def test_a_childs_question_is_answered_by_its_handle_or_by_its_ref(hub, who, on_mesh):
    def asks(turn):
        if not turn.state:
            turn.state["asked"] = True
            raise InputRequired("Which?")
        return f"got {turn.data[0]}"

    text = cue(asks)

    def parent(turn):
        child, reply = turn.start("actor", text), turn.ask("actor", text)
        assert (child.result().is_question, reply.is_question, reply.text) == (True, True, "Which?")
        texts = [
            child.answer(text, data=1).result().text,
            turn.ask("actor", text, data=2, reply_to=reply.ref).text,
        ]
        with pytest.raises(Conflict):
            child.answer("again")
        if who is lasting:
            turn.sleep(0.2)
        return " ".join(texts)

    with hub.join("main", "me") as me:
        result = me.ask(who.__name__, cue(parent), timeout=30) if on_mesh else play(hub, parent, who)
    assert result.text == "got 1 got 2"


def test_what_goes_wrong_with_a_callee_or_an_approver_is_raised(hub):
    silent = cue(lambda turn: None)

    def parent(turn):
        with pytest.raises(RecipientNotPresent, match="Did you mean 'actor'"):
            turn.start("acter")
        with pytest.raises(BadRequest, match="meshgate token create"):
            turn.question("Pay?", to="nobody")
        with pytest.raises(DeliveryFailed, match="no reply"):
            turn.ask("actor", silent)
        with pytest.raises(DeliveryFailed, match="raised ValueError"):
            turn.ask("grumpy", "hello")
        turn.sleep(0.2)
        return "all raised"

    def refuse(message):
        raise ValueError("not today")

    with hub.join("main", "grumpy", on_message=refuse):
        assert play(hub, parent, lasting).text == "all raised"


def test_a_child_is_cancelled_by_its_handle_or_with_its_parent(hub):
    began, cancelled = [], []

    def waits(turn):
        began.append(turn.task_id)
        cancelled.append(turn.cancelled.wait(30))

    def parent(turn):
        first, _ = turn.start("actor", cue(waits)), turn.start("actor", cue(waits))
        until(lambda: len(began) == 2)
        with pytest.raises(Timeout):
            first.result(timeout=0.05)
        with pytest.raises(TaskFailed, match="CANCELED"):
            first.cancel().result()
        return "done"

    assert play(hub, parent).text == "done"
    until(lambda: cancelled == [True, True])


def test_an_async_agent_awaits_more_children_than_asyncio_has_threads(hub):
    barrier = threading.Barrier(20)
    text = cue(lambda turn: barrier.wait(20) * 0 or turn.data)

    async def parent(turn):
        replies = await asyncio.gather(*(turn.ask("actor", text, data=n) for n in range(20)))
        return [reply.data[0][0] for reply in replies]

    assert play(hub, parent, loner).data == [list(range(20))]


def test_a_timeout_and_a_mesh_message_are_kept_across_replays(hub):
    release, runs = threading.Event(), []
    text = cue(lambda turn: release.wait(30) and "at last")

    def parent(turn):
        runs.append(turn.task_id)
        turn.tools["a2a_message"](target={"type": "agent", "name": "me"}, text="Once.")
        child = turn.start("actor", text)
        with pytest.raises(Timeout):
            child.result(timeout=0.4)
        turn.question("Go on?")
        return child.result().text

    with hub.join("main", "me") as me:
        asked = play(hub, parent, lasting)
        assert (asked.text, len(runs) > 1) == ("Go on?", True)
        release.set()
        assert hub.remote(lasting).send("yes", task_id=asked.task_id).text == "at last"
        assert [one.text for one in me.history() if one.text == "Once."] == ["Once."]


def test_a_worker_that_drains_hands_a_long_flow_over_between_two_steps(tmp_path):
    @agent(durable=True)
    def endless(turn):
        while True:
            turn.step(int)

    with ScriptedHub(tmp_path) as hub:
        running = hub.worker(endless)
        socket = hub.accept().welcome()
        socket.start("endless", now=1)
        assert socket.next()["type"] == "step"
        running.hold_seconds = 0
        running.drain(0)
        socket.send("stored", count=1)
        drain, suspend = socket.until("suspend")
    assert (drain["type"], suspend["wakeAt"] > 1) == ("drain", True)


@pytest.mark.parametrize("apart", [False, True])
def test_gathered_waits_and_a_crash_suspects_wait_suspend_at_once_but_not_in_the_midst_of_work(
    tmp_path, apart
):
    worked = []

    async def work():
        await asyncio.sleep(0.3)
        worked.append(True)

    @agent(durable=True)
    async def flow(turn):
        await asyncio.gather(turn.sleep(500 if apart else 5000), asyncio.gather(turn.sleep(6000), work()))

    with ScriptedHub(tmp_path) as hub:
        hub.worker(flow, apart=apart).hold_seconds = 1000
        socket = hub.accept().welcome()
        socket.start("flow", now=1)
        assert [socket.next()["kind"] for _ in range(2)] == ["sleep", "sleep"]
        socket.send("stored", count=2)
        assert (socket.next()["wakeAt"] // 100_000_000, worked) == (5 if apart else 50, [True])


# Files.


def sha(path):
    with path.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def test_a_large_file_goes_to_a_child_and_back_by_reference_in_flat_memory(hub, tmp_path):
    source = tmp_path / "in.bin"
    source.write_bytes(bytes(range(256)) * (1 << 17))

    def change(turn):
        [file] = turn.files
        with file.path.open("ab") as opened:
            opened.write(b"!")
        return file

    def parent(turn):
        reply = turn.ask("actor", cue(change), files=turn.files)
        yield f"{reply.text} {reply.files[0].size}"
        yield from (reply.files[0], turn.files[0])

    tracemalloc.start()
    try:
        result = play(hub, parent, loner, files=[source])
        for number, file in enumerate(result.files):
            file.save(tmp_path / str(number))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.text, peak < 12 << 20) == (f"Attached: in.bin {(32 << 20) + 1}", True)
    assert sha(tmp_path / "1") == sha(source)
    assert (tmp_path / "0").read_bytes() == source.read_bytes() + b"!"


def test_results_are_inline_while_they_fit_and_one_past_the_hubs_limit_fails(hub, tmp_path):
    def two(turn):
        yield from (File(name, name.encode() * (4 << 20)) for name in "ab")

    first, second = play(hub, two).files
    assert (first.url, bool(second.url), second.content) == (None, True, b"b" * (4 << 20))
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(41 << 20)
    with pytest.raises(TaskFailed, match="max_file_bytes"):
        play(hub, lambda turn: File("huge", path=tmp_path / "huge"))


def test_a_file_too_large_for_a_mesh_reply_is_a_link_in_it(hub):
    text = cue(lambda turn: File("big", b"b" * (5 << 20)))
    with hub.join("main", "me") as me:
        name, url = me.ask("actor", text, timeout=30).text.split()
    assert (name, len(hub.api.get(url.removeprefix(hub.url)))) == ("big", 5 << 20)


def test_any_other_url_stays_a_link(hub):
    link = File("far", url=f"{hub.url}/healthz")
    result = play(hub, lambda turn: [turn.files[0].url, turn.files[0].path], files=[link])
    assert result.data == [[link.url, None]]


def test_a_replay_sends_no_file_again(hub):
    urls, text = [], cue(lambda turn: str(turn.files[0].size))

    def make(folder):
        (folder / "made").write_bytes(b"m" * (5 << 20))

    def parent(turn):
        turn.step(make, turn.workdir)
        yield turn.ask("actor", text, files=[turn.workdir / "made"]).text
        (turn.workdir / "made").unlink(missing_ok=True)
        yield File("big", b"b" * (7 << 20))
        turn.question("More?")

    asked = play(hub, parent, lasting)
    urls.append(asked.task.artifacts[0].parts[1].url)
    result = hub.remote(lasting).send("no", task_id=asked.task_id)
    assert (result.text, [file.url for file in result.files]) == (str(5 << 20), urls)


# Logs.


def logged(tmp_path, function):
    with ScriptedHub(tmp_path) as hub:
        hub.worker(agent(function, name="it"))
        socket = hub.accept().welcome()
        socket.start("it")
        *frames, end = socket.until("end")
    assert end["state"] == "TASK_STATE_COMPLETED"
    return [(one["level"], one["text"]) for one in frames if one["type"] == "log"]


def test_what_a_turn_logs_reaches_the_hub_and_the_users_own_handlers(tmp_path, monkeypatch):
    log, own = logging.getLogger("shop"), BufferingHandler(10)
    monkeypatch.setattr(logging.root, "handlers", [own])  # pytest's own cannot report a lone surrogate

    async def function(turn):
        log.warning("on the loop: %s", "\x1b[2J\ud800")
        log.debug("below the level")
        await asyncio.to_thread(log.error, "on a thread", exc_info=KeyError("k"))
        outsider = threading.Thread(target=log.warning, args=["whose?"])
        outsider.start()
        outsider.join()

    assert logged(tmp_path, function) == [
        ("WARNING", r"shop: on the loop: \x1b[2J\ud800"),
        ("ERROR", "shop: on a thread\nKeyError: 'k'"),
    ]
    assert ([one.levelname for one in own.buffer], logging.root.handlers) == (
        ["WARNING", "ERROR", "WARNING"],
        [own],
    )


def test_logs_are_bounded_filtered_and_never_fail_the_turn(tmp_path):
    log = logging.Logger("own")
    log.addHandler(logging.NullHandler())
    log.addFilter(lambda record: "secret" not in record.msg)

    def function(turn):
        log.info("a secret")
        log.info("%d", "not a number")
        for _ in range(200):
            log.info("字" * 20_000)

    records = logged(tmp_path, function)
    assert records[0][1].startswith("own: 字")
    assert "Later records are not kept" in records[-1][1]
    assert sum(len(text.encode()) for _, text in records) <= MAX_LOG_BYTES


def test_the_operator_reads_a_durable_tasks_log_with_no_line_twice(hub):
    log = logging.getLogger("shop")

    def flow(turn):
        log.warning("before")
        turn.step(log.warning, "inside")
        turn.sleep(0.2)
        log.warning("after")
        return "ok"

    task = play(hub, flow, lasting).task_id
    shown = hub.api.get("/a2a/api/task", id=task).decode()
    assert [shown.count(f"shop: {word}") for word in ("before", "inside", "after")] == [1, 1, 1]
