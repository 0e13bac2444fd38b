"""What the parts share: their options, a hub, and a mixed load that checks itself."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, Self

import psutil

from benchmarks.servers import PEERS
from tests.support.hubs import RunningHub
from tests.support.mesh_chaos import MeshChaos
from tests.support.task_chaos import AGENTS, TaskChaos


class Finding(NamedTuple):
    what: str
    figure: str | float
    held: bool = True  # left out where a failure raises


@dataclass(frozen=True)
class Trial:
    folder: Path
    storage: str
    seed: int
    kills: int
    sockets: int
    soak_seconds: int
    examples: int

    def new_hub(
        self, more_agents: str = "", env: dict[str, str] | None = None, **settings: Any
    ) -> RunningHub:
        folder = Path(mkdtemp(dir=self.folder))
        agents = (PEERS / "agents.py").read_text() + AGENTS + more_agents
        env = {"CHAOS_RUNS": str(folder / "runs"), **(env or {})}
        return RunningHub(folder, agents, env=env, storage=self.storage, **settings)


class MixedLoad:
    """Members and tasks, at random, while the `with` lasts."""

    def __init__(self, hub: RunningHub, seed: int) -> None:
        (hub.folder / "runs").write_text("")
        self.mesh = MeshChaos([hub.url], hub.create_project(), seed=seed)
        self.tasks = TaskChaos([hub.url], hub.folder / "runs", seed=seed)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self.mesh)
        self._stack.enter_context(self.tasks)
        self.advance(200, 10)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def advance(self, messages: int, tasks: int) -> None:
        self.mesh.advance(messages)
        self.tasks.advance(tasks)

    def check(self, *, workers_died: bool = False) -> Iterator[Finding]:
        yield Finding("messages, each stored once and seen in order", len(self.mesh.check()))
        states = self.tasks.check(workers_died=workers_died)
        yield Finding(
            "tasks completed with the right text; none hung or ran twice", states["TASK_STATE_COMPLETED"]
        )
        if workers_died:
            yield Finding("tasks without retries that failed, naming the worker", states["TASK_STATE_FAILED"])


def worker_of(hub: RunningHub) -> psutil.Process | None:
    """Found by the session that its supervisor shares with the hub, since a crash orphans its supervisor."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            if (
                os.getsid(process.ppid()) == hub.process.pid
                and '"apart":true' not in " ".join(process.cmdline())
                and "meshgate.agents.supervision.supervised" in process.cmdline()
            ):
                return process
    return None
