"""Everything that an operator can look at. The panel, the command line and the control API all come here.

Each read takes the hub, the control API's query and the hub's base URL, and gives plain JSON values.
"""

from collections.abc import Callable
from typing import Any

from meshgate import __version__
from meshgate.control import updates
from meshgate.control.core import Core
from meshgate.control.setup import entries
from meshgate.control.views import attention, catalog, queues, sessions
from meshgate.control.views.catalog import View
from meshgate.control.views.paging import Query, text
from meshgate.control.views.tasks import lists, story
from meshgate.control.views.traffic import Traffic, audit


def snapshot(core: Core, query: Query, base_url: str) -> View:
    traffic = Traffic(core)
    return {
        "version": __version__,
        "storage": catalog.storage(core),
        "hubs": catalog.hubs(core),
        "workers": catalog.workers(core),
        "queues": queues.listed(core),
        "schedules": queues.schedules(core),
        "inbounds": catalog.inbounds(core, base_url),
        "outbounds": catalog.outbounds(core),
        **lists.page(core, query),
        "peers": traffic.callers(),
        **sessions.page(core, query, traffic.streamed),
        "metrics": traffic.metrics(),
    }


def _task(core: Core, query: Query, _: str) -> View:
    return story.one(core, text(query, "id", required=True), whole=_flag(query, "whole"))


def _flag(query: Query, name: str) -> bool:
    return query.get(name, "") in ("1", "true")


READS: dict[str, Callable[[Core, Query, str], Any]] = {
    "presets": lambda core, *_: catalog.presets(core),
    "inbounds": lambda core, _, base_url: catalog.inbounds(core, base_url),
    "card": lambda core, query, base_url: catalog.card(core, text(query, "id", required=True), base_url),
    "outbounds": lambda core, *_: catalog.outbounds(core),
    "tasks": lambda core, query, _: lists.page(core, query),
    "task": _task,
    "tree": lambda core, query, _: story.tree(core, text(query, "id", required=True)),
    "sessions": lambda core, query, _: sessions.page(core, query, Traffic(core).streamed),
    "session": lambda core, query, _: sessions.conversation(core, sessions.find(core, query)),
    "peers": lambda core, *_: Traffic(core).callers(),
    "workers": lambda core, *_: catalog.workers(core),
    "queues": lambda core, *_: queues.listed(core),
    "schedules": lambda core, *_: queues.schedules(core),
    "attention": lambda core, query, _: attention.listed(core, whole=_flag(query, "whole")),
    "storage": lambda core, *_: catalog.storage(core),
    "tokens": lambda core, *_: catalog.tokens(core),
    "metrics": lambda core, *_: Traffic(core).metrics(),
    "audit": lambda core, query, _: audit(core, query),
    "setup": lambda core, *_: entries.exported(core.store.live),
    "update": lambda _, query, __: updates.check(refresh=_flag(query, "refresh")),
}
