"""What needs a person: open questions, agents with no worker, queues that fall behind, failing outbounds."""

from contextlib import suppress
from typing import Any

from meshgate.control.core import Core
from meshgate.control.views import catalog, queues
from meshgate.control.views.catalog import View
from meshgate.control.views.tasks import story
from meshgate.errors import Unavailable
from meshgate.gateway.tasks import listing
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Inbound, Question
from meshgate.wire import states

BEHIND_MS = 30_000  # a queue whose oldest task has waited so long has more work than slots
FEW_QUESTIONS = 10
MAX_QUESTIONS = 1000  # listed; and counted, of those put to approvers

_TO_APPROVERS: dict[str, Any] = {"open": True, "to__ne": b"[]"}


def count(core: Core) -> int:
    """Every page shows it, so it is cheap, and does without storage if it must."""
    total = sum(map(len, _faults(core).values())) + listing.total(core.store, state=states.INTERRUPTED)
    with suppress(Unavailable):
        total += core.store.read(_approvals)
    return total


def listed(core: Core, *, whole: bool = False) -> View:
    """Questions that are put to approvers come first, the oldest first; then those put to a task's caller."""
    limit = MAX_QUESTIONS if whole else FEW_QUESTIONS
    put = core.store.read(lambda db: db.find(Question, order="asked", limit=limit, **_TO_APPROVERS))
    asking = listing.newest(core.store, limit, state=states.INTERRUPTED)
    questions = [*map(story.approval, put), *(story.question(task, task.status_text) for task in asking)]
    total = core.store.read(_approvals) + listing.total(core.store, state=states.INTERRUPTED)
    return _faults(core) | {"questions": questions[:limit], "questionTotal": total}


def _approvals(db: Connection) -> int:
    return len(db.columns(Question, "id", order="asked", limit=MAX_QUESTIONS, **_TO_APPROVERS))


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
