import json
from datetime import UTC, datetime
from itertools import pairwise

from meshgate.gateway.workflows.schedules import next_due
from meshgate.storage.rows import Schedule
from tests.support.hubs import until
from tests.support.servers import Redis

AGENTS = """
import json, os
from meshgate import agent

@agent(schedule="* * * * * *", project="main")
def tick(turn):
    with open(os.environ["TICKS"], "a") as ticks:
        seen = [turn.metadata["scheduledAt"], turn.caller.id, "a2a_history" in turn.tools]
        ticks.write(json.dumps(seen) + "\\n")
    while os.path.exists(os.environ["TICKS"] + ".hold") and not turn.cancelled.wait(0.01):
        pass
"""


def runs(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_two_hubs_start_one_task_for_each_due_time(start_hub, postgres, tmp_path):
    ticks = tmp_path / "ticks"
    with Redis() as redis:
        shared = {"storage": postgres.new_database(), "redis_url": redis.url, "env": {"TICKS": str(ticks)}}
        start_hub(AGENTS, **shared), start_hub(AGENTS, **shared)
        before = len(runs(ticks))
        until(lambda: len(runs(ticks)) >= before + 3)
    times = [at for at, _, _ in runs(ticks)]
    assert len(set(times)) == len(times)
    assert runs(ticks)[0][1:] == ["schedule:tick", True]


def test_a_run_is_skipped_while_the_last_is_unfinished_and_one_run_catches_up(start_hub, tmp_path):
    ticks, hold = tmp_path / "ticks", tmp_path / "ticks.hold"
    hold.touch()
    hub = start_hub(AGENTS, env={"TICKS": str(ticks)})
    until(lambda: hub.log.count("A run of 'tick' was skipped") >= 2)
    assert len(runs(ticks)) == 1
    hold.unlink()
    hub.stop()
    stopped, before = datetime.now(UTC), len(runs(ticks))
    until(lambda: (datetime.now(UTC) - stopped).total_seconds() > 3)
    hub.start()
    until(lambda: len(runs(ticks)) >= before + 2)
    first, second = (datetime.fromisoformat(at) for at, _, _ in runs(ticks)[before : before + 2])
    assert (first - stopped).total_seconds() <= 1 and (second - stopped).total_seconds() > 3


def test_a_time_that_comes_twice_at_the_end_of_summer_time_is_due_once():
    schedule = Schedule("night", "30 2 * * *", "Europe/Berlin", 0)
    times = [int(datetime(2027, 10, 29, 12, tzinfo=UTC).timestamp() * 1e6)]
    for _ in range(3):
        times.append(next_due(schedule, times[-1]))
    assert [round((later - earlier) / 3600e6) for earlier, later in pairwise(times[1:])] == [24, 25]
