"""Everything that an operator can look at. The panel, the command line and the control API all come here.

Each read takes the hub, the control API's query and the hub's base URL, and gives plain JSON values.
"""

from collections.abc import Callable
from typing import Any

from meshgate import __version__
from meshgate.control import updates
from meshgate.control.core import Core
from meshgate.control.views import catalog, sessions, tasks
from meshgate.control.views.catalog import View
from meshgate.control.views.paging import Query, text
from meshgate.control.views.traffic import Traffic


def snapshot(core: Core, query: Query, base_url: str) -> View:
    traffic = Traffic(core)
    return {
        "version": __version__,
        "storage": catalog.storage(core),
        "hubs": catalog.hubs(core),
        "workers": catalog.workers(core),
        "inbounds": catalog.inbounds(core, base_url),
        "outbounds": catalog.outbounds(core),
        **tasks.page(core, query),
        "peers": traffic.callers(),
        **sessions.page(core, query, traffic.streamed),
        "metrics": traffic.metrics(),
    }


def _session(core: Core, query: Query, _: str) -> list[View]:
    context_id = text(query, "contextId", required=True)
    return sessions.conversation(core, context_id, text(query, "serverId"), text(query, "sessionId"))


READS: dict[str, Callable[[Core, Query, str], Any]] = {
    "presets": lambda core, *_: catalog.presets(core),
    "inbounds": lambda core, _, base_url: catalog.inbounds(core, base_url),
    "card": lambda core, query, base_url: catalog.card(core, text(query, "id", required=True), base_url),
    "outbounds": lambda core, *_: catalog.outbounds(core),
    "tasks": lambda core, query, _: tasks.page(core, query),
    "task": lambda core, query, _: tasks.one(core, text(query, "id", required=True)),
    "sessions": lambda core, query, _: sessions.page(core, query, Traffic(core).streamed),
    "session": _session,
    "peers": lambda core, *_: Traffic(core).callers(),
    "workers": lambda core, *_: catalog.workers(core),
    "storage": lambda core, *_: catalog.storage(core),
    "tokens": lambda core, *_: catalog.tokens(core),
    "metrics": lambda core, *_: Traffic(core).metrics(),
    "update": lambda _, query, __: updates.check(refresh=query.get("refresh", "") in ("1", "true")),
}
