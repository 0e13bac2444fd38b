"""Each agent's queue: how many tasks wait, for how long, and how many run."""

from meshgate.control.core import Core
from meshgate.control.views import catalog
from meshgate.control.views.catalog import View
from meshgate.storage.rows import Task
from meshgate.wire.text import now_us


def listed(core: Core) -> list[View]:
    found = []
    for preset in catalog.presets(core):
        mine = [task for task in core.store.live.all(Task) if task.preset == preset["id"]]
        waiting = [task.submitted for task in mine if task.phase in ("held", "ready")]
        found.append(
            {
                "preset": preset["id"],
                "waiting": len(waiting),
                "running": len(mine) - len(waiting),
                "oldestWaitMs": (now_us() - min(waiting)) // 1000 if waiting else 0,
                "workers": preset["workers"],
            }
        )
    return found
