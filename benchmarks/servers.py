"""The A2A servers. All run the agent that peers/agents.py describes."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from benchmarks import load, machine
from benchmarks.report import Sample
from benchmarks.rounds import US, Plan
from tests.support.hubs import RunningHub, clean_env, free_port, until
from tests.support.peers import INSTALLED

PEERS = Path(__file__).parent / "peers"


@dataclass
class Server:
    url: str  # for JSON-RPC
    side_url: str  # the same agent, for when every slot at `url` is taken
    pid: int
    kill: Callable[[], None]

    def weighed(self, sample: Sample) -> Sample:
        sample.memory_mb = machine.memory_mb(machine.family(self.pid))
        return sample


def new_hub(plan: Plan, **settings: Any) -> RunningHub:
    """Its settings are the defaults."""
    return RunningHub(plan.new_folder(), PEERS / "agents.py", **settings)


def ours(hub: RunningHub) -> Server:
    """Returns once the hub's own worker is connected."""
    until(lambda: "result" in hub.rpc("side", "SendMessage", load.saying("hello")), 60)
    return Server(f"{hub.url}/a2a/bench", f"{hub.url}/a2a/side", hub.process.pid, hub.kill)


@contextlib.contextmanager
def started(plan: Plan, *names: str, **settings: Any) -> Iterator[dict[str, Server]]:
    """Those of `names` that the plan runs. The settings are for the hub."""
    starters = {
        "sdk-memory": lambda: python_sdk("memory"),
        "sdk-sqlite": lambda: python_sdk(f"sqlite+aiosqlite:///{plan.new_folder()}/tasks.sqlite"),
        "js-memory": javascript_sdk,
    }
    with contextlib.ExitStack() as stack:
        yield {
            name: ours(stack.enter_context(new_hub(plan, **settings)))
            if name == US
            else stack.enter_context(starters[name]())
            for name in plan.chosen(*names)
        }


def python_sdk(*arguments: str) -> contextlib.AbstractContextManager[Server]:
    return _peer([sys.executable, str(PEERS / "sdk_server.py")], arguments)


def javascript_sdk() -> contextlib.AbstractContextManager[Server]:
    if not (INSTALLED / "installed.json").exists():
        raise click.ClickException("The JavaScript SDK is not installed. Run tests/peers/install.sh")
    return _peer(["node", str(PEERS / "sdk_server.cjs")], ())


@contextlib.contextmanager
def listening(command: Sequence[str], port: int, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a program, from when it listens on the port."""

    def listens() -> bool:
        if process.poll() is not None:
            raise click.ClickException(f"{' '.join(command)} ended with status {process.returncode}.")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            until(listens, 60)
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def _peer(program: Sequence[str], arguments: Sequence[str]) -> Iterator[Server]:
    port = free_port()
    env = clean_env(NODE_PATH=str(INSTALLED / "node_modules"), NODE_ENV="production")
    with listening([*program, str(port), *arguments], port, env=env) as process:
        url = f"http://127.0.0.1:{port}/rpc"
        yield Server(url, url, process.pid, process.kill)
