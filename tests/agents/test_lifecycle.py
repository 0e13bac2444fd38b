"""Workers and hubs that stop, die and are replaced, as real processes."""

import json
import os
import signal
import socket
import subprocess
import textwrap

import psutil
import pytest

from meshgate import File, Hub, agent, testing
from tests.support.hubs import MESHGATE, RunningHub, gone, hurried, until

AGENTS = """
    import json, multiprocessing, os, pathlib, signal, threading, time
    from meshgate import agent, command_agent

    def hold(turn):
        folder = pathlib.Path(turn.text)
        turn.state["starts"] = turn.state.get("starts", 0) + 1
        turn.save()
        yield "before "
        with open(folder / "pids", "a") as pids:
            print(os.getpid(), file=pids)
        while not (folder / "go").exists():
            time.sleep(0.01)
        yield from [f"{n} " for n in range(500)]
        yield f"attempt {turn.attempt} start {turn.state['starts']}"

    agent(name="once")(hold)
    agent(name="again", retries=1)(hold)

    @agent
    def pid(turn):
        return str(os.getpid())

    @agent
    def forks(turn):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        child.start()
        while child.exitcode is None:
            child.terminate()
            child.join(0.05)
        return str(child.exitcode)

    @agent
    def signals(turn):
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        return "sent"

    @agent(project="main")
    def relay(turn):
        return turn.ask("person", turn.text).text

    stubborn = command_agent(["sh", "-c", "trap '' TERM; sleep 100 & echo $$ $!; wait"], name="stubborn")

    @agent(project="attic")
    def untidy(turn):
        (turn.workdir / "note").touch()
        answer = turn.ask("person", "A file, please.")
        if not (fork := os.fork()):
            time.sleep(100)
            os._exit(0)
        folders = [turn.workdir, turn.files[0].path.parent, answer.files[0].path.parent]
        yield json.dumps([os.getpid(), fork, *map(str, folders)])
        time.sleep(100)
"""
WHOLE = "before " + "".join(f"{n} " for n in range(500)) + "attempt 1 start 1"


def text_of(task):
    return "".join(part["text"] for artifact in task["artifacts"] for part in artifact["parts"])


def settled(hub, inbound, task_id):
    def look():
        task = hub.rpc(inbound, "GetTask", {"id": task_id})["result"]
        return task["status"]["state"] not in ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING") and task

    return until(look)


class Held:
    """A task that has begun, and waits to be let go."""

    def __init__(self, hub, folder, inbound="once"):
        self.hub, self.folder, self.inbound = hub, folder, inbound
        self.id = hub.send(inbound, str(folder), wait=False)["id"]
        self.pid = until(self.pids)[0]

    def pids(self):
        return (self.folder / "pids").exists() and list(map(int, (self.folder / "pids").read_text().split()))

    def finish(self):
        (self.folder / "go").touch()
        return settled(self.hub, self.inbound, self.id)


def family(hub):
    """Its worker and supervisor."""
    worker = psutil.Process(int(text_of(hub.send("pid"))))
    return worker, worker.parent()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    elsewhere = {"MESHGATE_TOKEN": "not-this-hubs"}
    with RunningHub(tmp_path_factory.mktemp("served"), AGENTS, env=elsewhere, drain_ms=60_000) as hub:
        yield hub


def test_a_turn_outlives_a_hub_crash_and_completes_once(served, tmp_path):
    held = Held(served, tmp_path)
    os.kill(served.pid, signal.SIGKILL)
    (tmp_path / "go").touch()
    served.wait_ready(not_pid=served.pid)
    assert (text_of(held.finish()), held.pids()) == (WHOLE, [held.pid])


def test_ask_outlives_a_hub_crash_and_asks_once(served):
    with Hub(served.url, served.token).join("main", "person", reconnect_ms=50) as person:
        task = served.send("relay", "Ready?", wait=False)
        question = person.receive(15)
        served.crash()
        person.send("relay", "Yes.", reply_to=question.ref)
        assert text_of(settled(served, "relay", task["id"])) == "Yes."
        assert [message.text for message in person.history()] == ["Ready?", "Yes."]


def test_a_process_that_an_agent_forks_can_be_terminated(served):
    assert text_of(served.send("forks")) == "-15"


def test_a_killed_worker_fails_its_task_and_is_replaced(served, tmp_path):
    held = Held(served, tmp_path)
    os.kill(held.pid, signal.SIGKILL)
    status = held.finish()["status"]
    assert (status["state"], "worker" in status["message"]["parts"][0]["text"]) == ("TASK_STATE_FAILED", True)
    assert family(served)[0].pid != held.pid


def test_with_retries_the_task_starts_again_from_its_saved_state(served, tmp_path):
    held = Held(served, tmp_path, "again")
    os.kill(held.pid, signal.SIGKILL)
    assert text_of(held.finish()) == WHOLE.replace("attempt 1 start 1", "attempt 2 start 2")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("bare")) as hub:
        (hub.folder / "agents.py").write_text(textwrap.dedent(AGENTS))
        yield hub


@pytest.fixture
def start_worker(bare):
    workers = []

    def start(*options, **env):
        command = [*MESHGATE, "worker", "agents.py", *options]
        env = bare.env | {"MESHGATE_DRAIN_MS": "60000"} | env
        workers.append(subprocess.Popen(command, cwd=bare.folder, env=env, stderr=subprocess.PIPE, text=True))
        workers[-1].first_line = workers[-1].stderr.readline()
        return workers[-1]

    yield start
    for worker in workers:
        worker.send_signal(signal.SIGQUIT)
        worker.communicate(timeout=30)


def test_sigterm_finishes_its_turn_while_another_worker_takes_new_ones(bare, start_worker, tmp_path):
    old = start_worker()
    held = Held(bare, tmp_path)
    old.terminate()
    assert "Finishing 1 turn" in old.stderr.readline()
    new = start_worker()
    assert {text_of(bare.send("pid")) for _ in range(5)} == {str(psutil.Process(new.pid).children()[0].pid)}
    assert (text_of(held.finish()), old.wait(15)) == (WHOLE, 0)


@pytest.mark.parametrize("how", ["time is up", "second Ctrl-C"])
def test_a_drain_can_be_cut_short(bare, start_worker, tmp_path, how):
    worker = start_worker("--drain", "0.2" if how == "time is up" else "600")
    held = Held(bare, tmp_path)
    worker.send_signal(signal.SIGINT)
    assert "Finishing" in worker.stderr.readline()
    if how == "second Ctrl-C":
        worker.send_signal(signal.SIGINT)
    assert worker.wait(15) == 0
    assert held.finish()["status"]["state"] == "TASK_STATE_FAILED"


def test_a_signal_is_heard_whichever_thread_gets_it(bare, start_worker):
    worker = start_worker()
    assert text_of(bare.send("signals")) == "sent"
    assert worker.wait(15) == 0


def test_a_worker_token_is_enough_for_turns_and_their_calls(bare, start_worker, tmp_path):
    token = bare.act("token.create", name="box", worker=True)["token"]
    start_worker("--hub", bare.url, "--home", str(tmp_path / "none"), MESHGATE_TOKEN=token)
    with Hub(bare.url, bare.token).join("main", "person") as person:
        task = bare.send("relay", "Ready?", wait=False)
        person.send("relay", "Yes.", reply_to=person.receive(15).ref)
        assert text_of(settled(bare, "relay", task["id"])) == "Yes."
    assert not (tmp_path / "none").exists()


def test_a_wrong_token_is_fatal(start_worker):
    worker = start_worker(MESHGATE_TOKEN="wrong")
    assert (worker.wait(15), "token" in worker.first_line, worker.stderr.read()) == (1, True, "")


def test_with_no_hub_it_says_so_keeps_trying_and_still_stops(start_worker, tmp_path):
    worker = start_worker("--home", str(tmp_path))
    assert "No hub is running" in worker.first_line
    worker.terminate()
    assert worker.wait(15) == 0


def test_reload_keeps_running_turns_and_survives_a_broken_edit(start_hub, tmp_path):
    source = AGENTS + "\n    import words\n    agent(name='word')(lambda turn: words.WORD)\n"
    (tmp_path / "hub0").mkdir()
    words = tmp_path / "hub0/words.py"
    words.write_text("WORD = 'one'")
    hub = start_hub(source, reload=True, drain_ms=60_000)
    held = Held(hub, tmp_path)
    old = psutil.Process(held.pid)
    words.write_text("WORD = 'two'")
    until(lambda: "Reloaded" in hub.log)
    until(lambda: text_of(hub.send("word")) == "two")
    assert text_of(held.finish()) == WHOLE
    until(lambda: gone(old))
    words.write_text("WORD = (")
    until(lambda: "stay as they were" in hub.log)
    assert ("words.py, line 1: SyntaxError" in hub.log, text_of(hub.send("word"))) == (True, "two")
    words.write_text("WORD = 'six'")
    until(lambda: text_of(hub.send("word")) == "six")


ENDINGS = {
    "Ctrl-C": lambda hub: os.killpg(hub.process.pid, signal.SIGINT),
    "SIGTERM": lambda hub: hub.process.terminate(),
    "master killed": lambda hub: hub.process.kill(),
    "supervisor killed": lambda hub: family(hub)[1].kill(),
}


def assert_nothing_is_left(hub, how):
    worker, supervisor = family(hub)
    assert [one for one in (worker, supervisor) if "supervisor-" in str(one.open_files())] == [supervisor]
    ENDINGS[how](hub)
    until(lambda: gone(worker) and gone(supervisor))
    assert "Traceback" not in hub.log


@pytest.mark.parametrize("how", ["master killed", "supervisor killed"])
def test_nothing_is_left_behind(start_hub, how):
    assert_nothing_is_left(start_hub(AGENTS, drain_ms=600_000), how)


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM"])
def test_stopping_the_server_lets_a_turn_finish_and_leaves_nothing(start_hub, tmp_path, how):
    hub = start_hub(AGENTS, drain_ms=600_000)
    held = Held(hub, tmp_path)
    ENDINGS[how](hub)
    until(lambda: "Finishing 1 turn" in hub.log)
    if how == "SIGTERM":
        hub.crash()
    assert [hub.http.get(f"{hub.url}/{probe}").status_code for probe in ("healthz", "readyz")] == [200, 503]
    (tmp_path / "go").touch()
    hub.process.wait(30)
    hub.start()
    assert (text_of(held.finish()), held.pids()) == (WHOLE, [held.pid])
    assert hub.http.get(f"{hub.url}/readyz").ok
    assert_nothing_is_left(hub, how)


def test_a_second_ctrl_c_stops_the_server_at_once(start_hub, tmp_path):
    hub = start_hub(AGENTS, drain_ms=600_000)
    worker = psutil.Process(Held(hub, tmp_path).pid)
    os.killpg(hub.process.pid, signal.SIGINT)
    until(lambda: "Finishing 1 turn" in hub.log)
    os.killpg(hub.process.pid, signal.SIGINT)
    hub.process.wait(30)
    assert gone(worker)


def test_serve_stops_if_the_agents_do_not_load(tmp_path):
    done = RunningHub(tmp_path, "import nowhere").cli("serve")
    assert (done.returncode != 0, "agents.py, line 1" in done.stderr) == (True, True), done.stderr
    assert "Traceback" not in done.stderr


WITH_A_FILE = {
    "message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"raw": "b25l", "filename": "a"}]},
    "configuration": {"returnImmediately": True},
}


def first_words(hub, inbound, task):
    return until(lambda: text_of({"artifacts": []} | hub.rpc(inbound, "GetTask", {"id": task})["result"]))


def test_a_killed_worker_leaves_no_program_and_no_folder(served):
    hub, elsewhere = served, testing.run(agent(lambda turn: str(turn.workdir), name="place"))
    pids = first_words(hub, "stubborn", hub.send("stubborn", wait=False)["id"]).split()
    programs = [psutil.Process(int(pid)) for pid in pids]
    with Hub(hub.url, hub.token).join("attic", "person") as person:
        task = hub.rpc("untidy", "SendMessage", WITH_A_FILE)["result"]["task"]
        person.reply(person.receive(15), "Here.", files=[File("b", "two")])
        worker, fork, *folders = json.loads(first_words(hub, "untidy", task["id"]))
    programs.append(psutil.Process(fork))
    assert [os.path.isdir(folder) for folder in folders] == [True] * 3
    os.kill(worker, signal.SIGKILL)
    until(lambda: all(map(gone, programs)))
    until(lambda: not any(map(os.path.exists, folders)))
    assert os.path.isdir(elsewhere.text)


def test_a_hub_that_is_stopping_starts_no_further_supervisor(start_hub, tmp_path):
    agents = "from meshgate import agent\n@agent\ndef hello(turn): return 'hi'"
    hub = start_hub(agents, **hurried(tmp_path, "server.supervision", "_LOOK_SECONDS", 0.001))
    head = b"POST /a2a/hello HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n"
    with socket.create_connection(("127.0.0.1", hub.settings["port"])) as unfinished:
        unfinished.sendall(head)  # the hub process waits for its body, after the supervisor has gone
        assert hub.send("hello")["artifacts"]
        assert hub.stop() == 0
    assert "no supervisor" not in hub.log
    assert not list(hub.home.glob("workers/s*.lock"))
