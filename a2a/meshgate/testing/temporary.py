"""A real hub for the length of a test, with its worker in the calling process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from meshgate.agents.definition import Function, LoadedAgent, by_name
from meshgate.agents.runtime.worker import Worker
from meshgate.client.a2a.remote import RemoteAgent
from meshgate.client.http.hub_api import HubApi
from meshgate.client.hub import Hub
from meshgate.errors import SetupError
from meshgate.home import Home

_START_SECONDS = 60.0
_STOP_SECONDS = 15.0


class TemporaryHub(Hub):
    """A `Hub` with the admin token."""

    def __init__(self, url: str, home: Home, closing: ExitStack) -> None:
        self.token = home.admin_token()
        self.home = home.path
        super().__init__(url, self.token, home=home.path)
        self._closing = closing

    def remote(self, agent: Function | str) -> RemoteAgent:
        """An A2A client for one of its agents, given by function or by name."""
        [name] = [agent] if isinstance(agent, str) else by_name([agent])
        remote = RemoteAgent(f"{self.url}/a2a/{name}/agent-card.json")
        self._closing.callback(remote.close)
        return remote


@contextmanager
def temporary_hub(*agents: Function, **settings: object) -> Iterator[TemporaryHub]:
    """Starts a hub in a temporary home, on a free port, and enters once it serves `agents`.

    They run on threads of this process, so closures and mocks work. Keywords are the hub's settings.
    """
    named = by_name(agents)
    with ExitStack() as stack:
        home = Home(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshgate-")))
        url = stack.enter_context(_served(home, {"port": 0} | settings))
        stack.enter_context(_working(named, HubApi(url, home.admin_token(), home.path)))
        yield stack.enter_context(TemporaryHub(url, home, stack))


@contextmanager
def _served(home: Home, settings: Mapping[str, object]) -> Iterator[str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("MESHGATE_")}
    for key, value in {"home": str(home.path), **settings}.items():
        env[f"MESHGATE_{key.upper()}"] = value if isinstance(value, str) else json.dumps(value)
    log = home.path / "hub.log"
    with log.open("wb") as output:
        command = [sys.executable, "-P", "-m", "meshgate", "serve"]
        process = subprocess.Popen(
            command, env=env, cwd=home.path, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield _address(process, home, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        process.kill()
        process.wait()


def _address(process: subprocess.Popen[bytes], home: Home, log: Path) -> str:
    deadline = time.monotonic() + _START_SECONDS
    while not home.address_file.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SetupError(f"The temporary hub did not start. {log.read_text(errors='replace')[-2000:]}")
        time.sleep(0.01)
    return str(json.loads(home.address_file.read_bytes())["url"])


@contextmanager
def _working(agents: Mapping[str, LoadedAgent], hub: HubApi) -> Iterator[None]:
    news: SimpleQueue[Exception | None] = SimpleQueue()
    worker = Worker(agents, hub, on_ready=lambda: news.put(None), on_failure=news.put)
    worker.start()
    try:
        try:
            failure = news.get(timeout=_START_SECONDS)
        except Empty:
            failure = SetupError(f"The temporary hub did not answer within {_START_SECONDS:g} s.")
        if failure:
            raise failure
        yield
    finally:
        worker.close()
