"""What needs a person: open questions, agents with no worker, queues that fall behind, failing outbounds."""

from meshgate.control.core import Core
from meshgate.control.views import catalog, queues
from meshgate.control.views.catalog import View
from meshgate.control.views.tasks import story
from meshgate.gateway.tasks import listing
from meshgate.storage.rows import Inbound
from meshgate.wire import states

BEHIND_MS = 30_000  # a queue whose oldest task has waited so long has more work than slots
FEW_QUESTIONS = 10
MAX_QUESTIONS = 1000


def count(core: Core) -> int:
    """From memory, since every page shows it."""
    return sum(map(len, _faults(core).values())) + _question_total(core)


def listed(core: Core, *, whole: bool = False) -> View:
    asking = listing.newest(core.store, MAX_QUESTIONS if whole else FEW_QUESTIONS, state=states.INTERRUPTED)
    questions = [story.question(task, task.status_text) for task in asking]
    return _faults(core) | {"questions": questions, "questionTotal": _question_total(core)}


def _question_total(core: Core) -> int:
    return listing.total(core.store, state=states.INTERRUPTED)


def _faults(core: Core) -> dict[str, list[View]]:
    served, every = {one.preset for one in core.store.live.all(Inbound) if one.enabled}, queues.listed(core)
    unserved = [
        one for one in every if one.get("workers") == 0 and (one["waiting"] or one["preset"] in served)
    ]
    return {
        "unserved": unserved,
        "behind": [one for one in every if one["oldestWaitMs"] >= BEHIND_MS and one not in unserved],
        "outbounds": catalog.failing_outbounds(core),
    }
