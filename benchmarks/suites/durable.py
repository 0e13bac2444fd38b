"""Durable agents.

Each step doubles a number, and is on the disk before the next begins. meshgate's tasks are sent over HTTP and
run in its worker. DBOS runs in the process that starts its workflows, with its defaults, which sync too.
A replay is timed from the answer to a question, which follows the last step, to the end of the task.
Most sleepers sleep for a day. Beside them, some wake at times that are spread over a few seconds.
"""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks import answers, load, machine
from benchmarks.answers import expect
from benchmarks.report import Goal, Result, Sample, Table, under
from benchmarks.rounds import US, Plan
from benchmarks.servers import PEERS
from meshgate import RemoteAgent
from tests.gateway.caller import new_token, read
from tests.support.hubs import RunningHub, until
from tests.support.peers import INSTALLED
from tests.support.servers import Postgres

DBOS = "dbos"
GOALS = {DBOS: Goal(2)}
AGENTS = """
import time
from meshgate import agent

def double(number: int) -> int:
    return 2 * number

@agent(durable=True)
def steps(turn):
    count, *then = turn.text.split()
    total = sum(turn.step(double, number) for number in range(int(count)))
    if then:
        turn.question("Go on?")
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
    total = plan.size(640, 128)
    with _contenders(plan, "sqlite", f"sqlite:///{plan.new_folder()}/dbos.sqlite") as running:
        yield _compare(plan, "one task, SQLite", running, 1, total)
        yield _compare(plan, "32 tasks, SQLite", running, 32, total)
    with Postgres() as server, _contenders(plan, server.new_database(), server.new_database()) as running:
        yield _compare(plan, "32 tasks, PostgreSQL", running, 32, 2 * total)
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
    def replay(count: int) -> float:
        asked = remote.send(f"{count} ask")
        began = time.monotonic()
        expect(remote.send("yes", task_id=asked.task_id).text, str(count * (count - 1)), "the sum")
        return (time.monotonic() - began) * 1000

    with RemoteAgent(f"{hub.url}/a2a/steps") as remote:
        _, short, long = map(replay, (10, few, 10 * few))
    rows = [(few, short, ""), (10 * few, long, long / short)]
    return Table("Ten times the steps should replay in ten times as long:", ("steps", "ms", "times"), rows)


def _sleepers(hub: RunningHub, count: int) -> Table:
    url, woke, waking = f"{hub.url}/a2a/sleeper", hub.folder / "agents.py.woke", min(count // 5, 2000)
    headers = {"Authorization": f"Bearer {new_token(hub, inbounds=['sleeper'])}"}

    def put_to_sleep(more: int, due: Callable[[], float]) -> None:
        def job() -> tuple[bytes, Callable[[bytes], object]]:
            params = load.saying(str(due())) | {"configuration": {"returnImmediately": True}}
            return load.request(url, load.rpc("SendMessage", params), headers), answers.task_in

        for first in range(0, more, 5000):  # half of what one caller may queue
            load.hammer({url: job}, 32, 600, min(5000, more - first))
            hub.http.close()  # its connection has been idle, and the hub may be closing it
            until(lambda: not read(hub, "tasks", taskState="submitted", taskLimit=1)["taskTotal"], 600)

    def weigh() -> tuple[int, float, int]:
        processes = machine.family(hub.process.pid)
        asleep = read(hub, "tasks", taskState="working", taskLimit=1)["taskTotal"]
        return asleep, machine.memory_mb(processes), sum(map(psutil.Process.num_threads, processes))

    rows: list[tuple[str | float, ...]] = []
    for more in (count // 5, count - count // 5):
        put_to_sleep(more, lambda: time.time() + 86_400)
        rows.append((*weigh(), "", ""))
    times = iter(time.time() + 6 + number / 500 for number in range(2 * waking))
    put_to_sleep(waking, lambda: next(times))
    until(lambda: woke.exists() and len(woke.read_text().split()) >= waking, 120)
    late = max(map(float, woke.read_text().split()))
    rows.append((*weigh(), f"{waking:,}, at most {late:.2f} s late", under(late, 1, " s")))
    return Table("Sleeping tasks:", ("asleep", "memory MB", "threads", "woken beside them", "target"), rows)
