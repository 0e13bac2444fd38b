"""Each agent's queue and schedule. The cost is that of the callers, however many tasks wait."""

from meshgate.control.core import Core
from meshgate.control.views import catalog
from meshgate.control.views.catalog import View, present
from meshgate.storage.rows import Schedule, Task
from meshgate.wire.text import iso, now_us


def listed(core: Core) -> list[View]:
    """Only an agent that runs in a worker has `workers`. Any other is listed while it has tasks."""
    queues = core.gateway.lifecycle.queues
    loads, workers = queues.by_preset(), {one["id"]: one["workers"] for one in catalog.presets(core)}
    found = []
    for preset in workers | dict.fromkeys(loads):
        mine = loads.get(preset, [])
        oldest = min((task.submitted for load in mine if (task := queues.oldest(load))), default=0)
        row: View = {
            "preset": preset,
            "waiting": sum(len(load.waiting) for load in mine),
            "running": sum(load.running for load in mine),
            "oldestWaitMs": oldest and max(now_us() - oldest, 0) // 1000,
        }
        found.append(row | ({"workers": workers[preset]} if preset in workers else {}))
    return found


def schedules(core: Core) -> list[View]:
    rows = sorted(core.store.live.all(Schedule), key=lambda one: one.preset)
    last = core.store.read(lambda db: [db.get(Task, one.last_task) for one in rows])
    return [
        {"preset": one.preset, "cron": one.cron, "timezone": one.timezone or "UTC", "skipped": one.skipped}
        | present(
            nextRunAt=one.due and iso(one.due),
            lastRunAt=one.last_at and iso(one.last_at),
            lastTaskId=task and task.id,
            lastState=task and task.state,
            lastSkippedAt=one.last_skipped_at and iso(one.last_skipped_at),
        )
        for one, task in zip(rows, last, strict=True)
    ]
