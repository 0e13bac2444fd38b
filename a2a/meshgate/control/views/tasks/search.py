"""Finds what an operator has in hand: a task's id, an error id, a message's ref, a caller or words."""

import re
from contextlib import suppress

from meshgate.control.core import Core
from meshgate.control.views import messages
from meshgate.control.views.catalog import View
from meshgate.control.views.tasks import lists
from meshgate.errors import Conflict, NotFound, Refused
from meshgate.storage.rows import Task
from meshgate.wire.text import quoted

MAX_ALIKE = 20

_SHORT_ID = re.compile("[0-9a-f]{8}")
_HUB_ERROR_ID = re.compile("[0-9a-f]{12}")
_PASTED = re.compile(r"(?:.*error(?: id |=))?…?(.*?)\.?", re.DOTALL)  # an id, or a sentence that ends in one


def by_id(core: Core, given: str) -> list[Task]:
    """The task with this id; or those with this short id, which is also a failed task's error id."""
    wanted = _bare(given)
    if _SHORT_ID.fullmatch(wanted):
        return core.store.read(lambda db: db.find(Task, short=wanted, limit=MAX_ALIKE))
    return core.store.read(lambda db: db.find(Task, id=wanted))


def need(core: Core, given: str) -> Task:
    found = by_id(core, given)
    if not found:
        hint = " If it is an error id, try `meshgate tasks --search` with it." * bool(
            _SHORT_ID.fullmatch(given)
        )
        raise NotFound(f"There is no task {quoted(given)}.{hint}")
    if len(found) > 1:
        raise Conflict(f"Several tasks have that short id. Give one of {', '.join(one.id for one in found)}.")
    return found[0]


def anything(core: Core, text: str) -> View:
    """The first of these that fits: `ref`, `tasks` by id, `caller`, or `tasks` and `said` by words."""
    with suppress(Refused):
        return {"ref": messages.one(core, text).ref}
    if found := by_id(core, text):
        return {"tasks": lists.rows(core, found)}
    if lists.page(core, {"taskCaller": text, "taskLimit": "1"})["tasks"]:
        return {"caller": text}
    by_words = lists.page(core, {"taskSearch": text})
    return {
        "tasks": by_words["tasks"],
        "searched": by_words["taskSearched"],
        "said": messages.with_words(core, text),
        "depth": messages.SEARCH_MESSAGES,
        "logged": _HUB_ERROR_ID.fullmatch(_bare(text)) and _bare(text),
    }


def _bare(given: str) -> str:
    found = _PASTED.fullmatch(given[:500].strip().lower())
    return found[1] if found else ""
