"""A migration.

A SQLite store of format 1, with finished tasks and as many mesh messages, is opened by a new hub. The time is
from the start until the hub answers.
"""

import contextlib
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import fill
from benchmarks.answers import expect
from benchmarks.report import Result, Table
from benchmarks.rounds import US, Plan
from tests.support.hubs import ROOT, RunningHub, until

_KEEP_ONE_OF_EACH = """
DELETE FROM task WHERE error != 'executor';
DELETE FROM event WHERE task NOT IN (SELECT id FROM task);
DELETE FROM repeat WHERE task NOT IN (SELECT id FROM task);
DELETE FROM session WHERE id NOT IN (SELECT session FROM task);
DELETE FROM tally WHERE state != 'TASK_STATE_FAILED';
DELETE FROM message WHERE (project, sequence) != ('bridged', 1);
DELETE FROM message_id WHERE (project, sequence) != ('bridged', 1);
DELETE FROM delivery WHERE (project, first) != ('bridged', 1);
DELETE FROM mail; DELETE FROM member; DELETE FROM hook; DELETE FROM exchange; DELETE FROM saved;
"""


def run(plan: Plan) -> Iterator[Result]:
    if plan.chosen(US):
        rows = [_migrated(plan, count) for count in plan.size((50_000, 1_000_000), (1000, 20_000))]
        yield Table(
            "From format 1:",
            ("tasks, and messages", "file MB", "afterwards MB", "seconds", "peak RSS MB"),
            rows,
        )


def _migrated(plan: Plan, count: int) -> tuple[str, float, float, float, float]:
    hub = RunningHub(plan.new_folder())
    shutil.copytree(ROOT / "tests/storage/homes/1-sqlite", hub.home)
    path = hub.home / "meshgate.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(_KEEP_ONE_OF_EACH)
    fill.multiply(hub.home, count)
    size, began, wait_ready = path.stat().st_size, time.monotonic(), hub.wait_ready

    def wait_longer(not_pid: int | None = None) -> None:
        until(lambda: (hub.home / "hub.json").exists() or hub.process.poll() is not None, 900)
        wait_ready(not_pid)

    hub.wait_ready = wait_longer
    with hub:
        took, status = time.monotonic() - began, Path(f"/proc/{hub.pid}/status").read_text()
        last = hub.rpc("clerk", "GetTask", {"id": fill.task_id(count)})
        expect(last["result"]["status"]["message"]["parts"], [{"text": "No rooms."}], "The last task")
    after = path.stat().st_size
    shutil.rmtree(hub.home)
    return f"{count:,}", size / 1e6, after / 1e6, took, int(status.partition("VmHWM:")[2].split()[0]) / 1024
