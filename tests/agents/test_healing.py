"""A supervisor replaces a worker that is wedged, killed or full of abandoned turns, and only such a one."""

import json
import os
import signal
import subprocess
import textwrap
from types import SimpleNamespace

import psutil
import pytest

from meshgate.agents.supervision.child import Crowding
from meshgate.agents.supervision.messages import BEAT_SECONDS
from tests.agents.test_lifecycle import Held, settled, text_of
from tests.support.hubs import MESHGATE, RunningHub, gone, until

WEDGED_MS = 2500
AGENTS = """
    import ctypes, json, multiprocessing, os, pathlib, time
    from concurrent.futures import ProcessPoolExecutor
    from meshgate import agent

    hold_the_gil = ctypes.PyDLL(None).sleep
    if (slow := pathlib.Path("load-slowly")).exists():
        slow.unlink()
        hold_the_gil(3)
    pools = []

    @agent
    def pid(turn):
        return str(os.getpid())

    @agent
    def attempt(turn):
        return str(turn.attempt)

    @agent
    def wedge(turn):
        if turn.text == "for good":
            ctypes.PyDLL(None).system(b"touch gil-held; sleep 100")
        hold_the_gil(1)
        return str(os.getpid())

    @agent(timeout=0.2)
    def hang(turn):
        time.sleep(600)

    @agent
    def once(turn):
        folder = pathlib.Path(turn.text)
        (folder / "pids").write_text(str(os.getpid()))
        while not (folder / "go").exists():
            time.sleep(0.02)
        return "finished"

    @agent(retries=1)
    def risky(turn):
        if turn.text == "poison":
            ctypes.string_at(0)
        if not os.path.exists(turn.text):
            pathlib.Path(turn.text).touch()
            time.sleep(600)
        return str(os.getpid())

    @agent(retries=1)
    def twice(turn):
        return once(turn)

    @agent
    def pool(turn):
        for method, setup in [("fork", None), ("spawn", None), ("fork", os.setsid)]:
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context(method), setup))
        return json.dumps([one.submit(os.getpid).result() for one in pools])
"""


@pytest.fixture(scope="module", params=["worker", "serve"])
def site(request, tmp_path_factory):
    """A hub with a worker of either kind. The first takes longer to load than a wedged one is given."""
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "agents.py").write_text(textwrap.dedent(AGENTS))
    own = folder / "agents.py" if request.param == "serve" else None
    with RunningHub(folder, own, wedged_worker_ms=WEDGED_MS, drain_ms=60_000) as hub:
        if own:
            yield SimpleNamespace(hub=hub, supervisor=psutil.Process(worker_pid(hub)).parent())
            return
        (folder / "load-slowly").touch()
        with hub.log_file.open("ab") as log:
            worker = subprocess.Popen([*MESHGATE, "worker", "agents.py"], cwd=folder, env=hub.env, stderr=log)
        try:
            until(lambda: "Serving" in hub.log)
            yield SimpleNamespace(hub=hub, supervisor=psutil.Process(worker.pid))
        finally:
            worker.kill()
            worker.wait()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A hub and its own worker, with default settings."""
    with RunningHub(tmp_path_factory.mktemp("plain"), AGENTS) as hub:
        yield hub


on_a_separate_worker = pytest.mark.parametrize("site", ["worker"], indirect=True)


def worker_pid(hub):
    return int(text_of(hub.send("pid")))


def wedge(hub):
    """Gives the id of a task that has wedged the worker."""
    held = hub.folder / "gil-held"
    held.unlink(missing_ok=True)
    task = hub.send("wedge", "for good", wait=False)["id"]
    until(held.exists)
    return task


def test_a_short_hold_of_the_gil_is_let_be_and_a_long_one_fails_no_other_task(site):
    hub = site.hub
    first = worker_pid(hub)
    assert (text_of(hub.send("wedge")), "killed" in hub.log) == (str(first), False)
    wedging = wedge(hub)
    assert text_of(hub.send("attempt")) == "1"  # it went to the wedged worker, and has no retries
    assert settled(hub, "wedge", wedging)["status"]["state"] == "TASK_STATE_FAILED"
    assert worker_pid(hub) != first
    assert all(words in hub.log for words in ("wedged_worker_ms", "agents.py", "in wedge"))


@pytest.mark.parametrize(("abandoned", "seconds"), [(32, 3), (31, 45), (8, 45), (7, None)])
def test_abandoned_turns_are_too_many_only_if_they_stay(abandoned, seconds):
    crowding = Crowding()
    for _ in range(2):
        beats = next((beats for beats in range(1000) if crowding.beat(abandoned)), None)
        assert (beats and beats * BEAT_SECONDS, crowding.beat(0)) == (seconds, False)


def test_a_worker_full_of_abandoned_turns_is_replaced_and_finishes_its_others(plain, tmp_path):
    assert_recycled(plain, tmp_path)


@on_a_separate_worker
def test_a_separate_worker_full_of_abandoned_turns_is_replaced_too(site, tmp_path):
    assert_recycled(site.hub, tmp_path)


def assert_recycled(hub, tmp_path):
    held = Held(hub, tmp_path)
    old = psutil.Process(held.pid)
    for _ in range(32):
        hub.send("hang", wait=False)
    until(lambda: worker_pid(hub) != old.pid)
    assert "32 turns that were stopped" in hub.log
    assert text_of(held.finish()) == "finished"
    until(lambda: gone(old))


def test_a_killed_worker_is_missed_at_once_and_its_process_pools_go_with_it(site, tmp_path):
    hub = site.hub
    forked, spawned, detached = map(psutil.Process, json.loads(text_of(hub.send("pool"))))
    try:
        held = Held(hub, tmp_path)
        os.kill(held.pid, signal.SIGKILL)
        assert settled(hub, "once", held.id)["status"]["state"] == "TASK_STATE_FAILED"
        until(lambda: gone(forked) and gone(spawned))
        assert not gone(detached)  # it asked for a life of its own, and yet hid nothing from the hub
        assert worker_pid(hub) != held.pid
    finally:
        detached.kill()


def test_after_a_crash_the_suspects_run_apart_in_workers_that_then_exit(plain, tmp_path):
    hub, marks = plain, [tmp_path / name for name in "ab"]
    neighbours = [hub.send("risky", str(mark), wait=False)["id"] for mark in marks]
    until(lambda: all(mark.exists() for mark in marks))
    assert hub.send("risky", "poison")["status"]["state"] == "TASK_STATE_FAILED"
    apart = {int(text_of(settled(hub, "risky", task))) for task in neighbours}
    assert worker_pid(hub) not in apart
    assert "in risky" in hub.log
    main = psutil.Process(worker_pid(hub))
    until(lambda: main.parent().children() == [main])


@on_a_separate_worker
def test_a_suspect_finishes_apart_though_the_main_worker_dies_again(site, tmp_path):
    hub, pids = site.hub, tmp_path / "pids"
    first = str(worker_pid(hub))
    task = hub.send("twice", str(tmp_path), wait=False)["id"]
    until(lambda: pids.exists() and pids.read_text() == first)
    os.kill(int(first), signal.SIGKILL)
    until(lambda: pids.read_text() not in ("", first))
    apart, second = pids.read_text(), psutil.Process(worker_pid(hub))
    second.kill()
    until(lambda: gone(second))
    until(lambda: hub.send("pid")["status"]["state"] == "TASK_STATE_COMPLETED")
    (tmp_path / "go").touch()
    assert (text_of(settled(hub, "twice", task)), pids.read_text()) == ("finished", apart)


def test_a_wedged_worker_dies_with_its_supervisor(site):
    worker = psutil.Process(worker_pid(site.hub))
    wedge(site.hub)
    site.supervisor.kill()
    until(lambda: gone(worker))
