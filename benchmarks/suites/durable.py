"""Durable agents.

Each step doubles a number, and is on the disk before the next begins. meshgate's tasks are sent over HTTP and
run in its worker. DBOS runs in the process that starts its workflows, with its defaults, which sync too.
A replay is timed from the answer to one question until the next, in interleaved rounds. The ratio leaves
out the time that this takes with no steps.
Most sleepers sleep for a day. Nine in ten are copies of one, made in the store while the hub is stopped,
and the rest are sent. Beside them, 500 a second wake.
"""

import contextlib
import itertools
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks import answers, fill, load, machine
from benchmarks.answers import expect
from benchmarks.report import Goal, Result, Sample, Table, figure, under
from benchmarks.rounds import US, Plan
from benchmarks.servers import PEERS
from meshgate import RemoteAgent
from meshgate.agents.runtime.run import HOLD_SECONDS
from tests.gateway.caller import new_token, read
from tests.support.hubs import RunningHub, until
from tests.support.peers import INSTALLED
from tests.support.servers import Postgres

DBOS = "dbos"
GOALS = {DBOS: Goal(2)}
REPLAYS, WAKES_A_SECOND = 11, 500
AGENTS = """
import time
from meshgate import agent

def double(number: int) -> int:
    return 2 * number

@agent(durable=True)
def steps(turn):
    count, *then = turn.text.split()
    total = sum(turn.step(double, number) for number in range(int(count)))
    while then:
        turn.question(f"Is it {total}?")
    return str(total)

@agent(durable=True)
def sleeper(turn):
    due = float(turn.text)
    turn.sleep(due - time.time())
    with open(__file__ + ".woke", "a") as woke:
        woke.write(f"{time.time() - due}\\n")
    return "awake"
"""

Steps = Callable[[int, int], float]  # runs so many tasks of so many steps, and gives the seconds


def run(plan: Plan) -> Iterator[Result]:
    total = plan.size(1280, 128)
    with _contenders(plan, "sqlite", f"sqlite:///{plan.new_folder()}/dbos.sqlite") as running:
        yield _compare(plan, "one task, SQLite", running, 1, total)
        yield _compare(plan, "32 tasks, SQLite", running, 32, total)
    with Postgres() as server, _contenders(plan, server.new_database(), server.new_database()) as running:
        yield _compare(plan, "32 tasks, PostgreSQL", running, 32, 4 * total)
    if plan.chosen(US):
        with RunningHub(plan.new_folder(), AGENTS) as hub:
            yield _replays(hub, plan.size(1000, 100))
        with RunningHub(plan.new_folder(), AGENTS) as hub:
            yield _sleepers(hub, plan.size(100_000, 1000))


def _compare(plan: Plan, title: str, running: dict[str, Steps], tasks: int, total: int) -> Result:
    def rate(steps: Steps) -> Sample:
        return Sample(total / steps(tasks, total // tasks))

    return plan.compare(title, "steps/s", running, rate, GOALS, rounds=3)


@contextlib.contextmanager
def _contenders(plan: Plan, ours: str, theirs: str) -> Iterator[dict[str, Steps]]:
    with contextlib.ExitStack() as stack:
        running = {
            name: stack.enter_context(_meshgate(plan, ours) if name == US else _dbos(theirs))
            for name in plan.chosen(US, DBOS)
        }
        for steps in running.values():
            steps(32, 2)
        yield running


@contextlib.contextmanager
def _meshgate(plan: Plan, storage: str) -> Iterator[Steps]:
    def steps(tasks: int, count: int) -> float:
        began = time.monotonic()
        texts = set(pool.map(lambda _: remote.send(str(count)).text, range(tasks)))
        expect(texts, {str(count * (count - 1))}, "the sums")
        return time.monotonic() - began

    with (
        RunningHub(plan.new_folder(), AGENTS, storage=storage) as hub,
        RemoteAgent(f"{hub.url}/a2a/steps") as remote,
        ThreadPoolExecutor(32) as pool,
    ):
        yield steps


@contextlib.contextmanager
def _dbos(database: str) -> Iterator[Steps]:
    def steps(tasks: int, count: int) -> float:
        assert process.stdout
        print(tasks, count, file=process.stdin, flush=True)
        seconds, *sums = process.stdout.readline().split()
        expect(sums, [str(count * (count - 1))], "the sums")
        return float(seconds)

    command = [_python_with_dbos(), "-P", str(PEERS / "dbos_steps.py"), database]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield steps
        finally:
            process.kill()


def _python_with_dbos() -> str:
    """Its environment is made on first use, since only this suite needs it."""
    wanted, folder = PEERS / "requirements-dbos.txt", INSTALLED / "python-dbos"
    python, installed = str(folder / "bin" / "python"), folder / wanted.name
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, installed)
    return python


def _replays(hub: RunningHub, few: int) -> Table:
    """Each task makes its steps once, and then asks again and again. Every answer replays them all."""

    def replay(count: int) -> float:
        began = time.monotonic()
        asked = remote.send("yes", task_id=tasks[count]).status_text
        took = (time.monotonic() - began) * 1000
        expect(asked, f"Is it {count * (count - 1)}?", "the question")
        return took

    with RemoteAgent(f"{hub.url}/a2a/steps") as remote:
        tasks = {count: remote.send(f"{count} ask").task_id for count in (0, few, 10 * few)}
        rounds = [list(map(replay, tasks)) for _ in range(REPLAYS)]
    ms = [statistics.median(column) for column in zip(*rounds, strict=True)]
    ratios = sorted((long - none) / (short - none) for none, short, long in rounds)
    ratio = statistics.median(ratios)
    spread = f"{figure(ratio)} ({figure(ratios[REPLAYS // 4])}–{figure(ratios[-1 - REPLAYS // 4])})"
    rows = [(0, ms[0], "", ""), (few, ms[1], "", ""), (10 * few, ms[2], spread, under(ratio, 12, " times"))]
    header = ("steps", "ms", "times as long (quartiles)", "target")
    return Table("Ten times the steps should replay in about ten times as long:", header, rows)


def _sleepers(hub: RunningHub, count: int) -> Table:
    url, woke, waking = f"{hub.url}/a2a/sleeper", hub.folder / "agents.py.woke", min(count // 5, 2000)
    headers = {"Authorization": f"Bearer {new_token(hub, inbounds=['sleeper'])}"}

    def put_to_sleep(more: int, due: Callable[[], float]) -> None:
        def job() -> tuple[bytes, Callable[[bytes], object]]:
            params = load.saying(str(due())) | {"configuration": {"returnImmediately": True}}
            return load.request(url, load.rpc("SendMessage", params), headers), answers.task_in

        for sent in range(0, more, 5000):  # half of what one caller may queue
            load.hammer({url: job}, min(32, more - sent), 600, min(5000, more - sent))
            hub.http.close()  # its connection has been idle, and the hub may be closing it
            while read(hub, "tasks", taskState="submitted", taskLimit=1)["taskTotal"]:
                time.sleep(0.2)  # asking more often would take the hub's time from the tasks

    def weigh() -> tuple[int, float, int]:
        processes = machine.family(hub.process.pid)
        asleep = read(hub, "tasks", taskState="working", taskLimit=1)["taskTotal"]
        return asleep, machine.memory_mb(processes), sum(map(psutil.Process.num_threads, processes))

    def tomorrow() -> float:
        return time.time() + 86_400

    first = hub.send("sleeper", str(tomorrow()), wait=False, headers=headers)["id"]
    until(lambda: "Sleeping" in str(read(hub, "task", id=first)))
    rows: list[tuple[str | float, ...]] = [(*weigh(), "", "")]
    hub.stop()
    fill.multiply_sleeper(hub.home, count * 9 // 10)
    hub.start()
    began = time.monotonic()
    for more in (0, count // 50, count * 4 // 50):
        put_to_sleep(more, tomorrow)
        rows.append((*weigh(), "", ""))
    expect(rows[-1][0], count, "the number asleep")
    # All of them are to be suspended before the first wakes, however slow the machine is.
    sending = (time.monotonic() - began) * waking / (count // 10)
    times = itertools.count(time.time() + sending + HOLD_SECONDS + 1, 1 / WAKES_A_SECOND)
    put_to_sleep(waking, lambda: next(times))
    time.sleep(max(0, next(times) - time.time()))
    until(lambda: woke.exists() and len(woke.read_text().split()) >= waking, 120)
    late = list(map(float, woke.read_text().split()))
    expect(min(late) > -0.05, True, "whether each slept until its time")
    woken = f"{waking:,}: half within {statistics.median(late):.2f} s, all within {max(late):.2f} s"
    hub.http.close()
    rows.append((*weigh(), woken, under(max(late), 1, " s")))
    return Table("Sleeping tasks:", ("asleep", "memory MB", "threads", "woken beside them", "target"), rows)
