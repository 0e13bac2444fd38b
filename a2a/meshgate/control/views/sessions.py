"""Sessions as operators see them: a page of rows, or what was said in one."""

from collections.abc import Set

from msgspec import UNSET

from meshgate.control.core import Core
from meshgate.control.views import paging
from meshgate.control.views.catalog import View, present
from meshgate.errors import NotFound
from meshgate.gateway.tasks import sessions
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, Session, Task, Worker
from meshgate.wire import a2a
from meshgate.wire.text import iso, now_us, quoted

IDLE_US = 30 * 60 * 1_000_000  # after this, a worker closes a session by itself


def page(core: Core, query: paging.Query, streamed: Set[str]) -> View:
    """`sessions`, the one used last first, and `sessionNextOffset`."""
    wanted = paging.Page.of(query, "session")
    read = core.store.scan if wanted.offset else core.store.read
    found = read(lambda db: db.find(Session, order="-updated", limit=wanted.end + 1))
    return {
        "sessions": [_row(core.store.live, one, streamed) for one in found[wanted.offset : wanted.end]],
        "sessionNextOffset": wanted.next_offset(len(found)),
    }


def conversation(core: Core, context_id: str, server_id: str = "", session_id: str = "") -> list[View]:
    """Where several sessions match, that of the one used last."""
    where = present(context_id=context_id, inbound=server_id, id=session_id)
    found = core.store.scan(lambda db: db.find(Session, **where))
    if not found:
        raise NotFound(f"There is no session {quoted(context_id)}.")
    session = max(found, key=lambda one: one.updated)
    return [
        {"role": "user" if said.role == "ROLE_USER" else "assistant", "content": list(map(_item, said.parts))}
        for said in sessions.conversation(core.store, context_id, session.inbound, session.owner)
    ]


def _row(live: Memory, session: Session, streamed: Set[str]) -> View:
    inbound, active = live.get(Inbound, session.inbound), live.group(Task, "session", session.id)
    in_use = bool(active) or now_us() - session.updated < IDLE_US
    return {
        "contextId": session.context_id,
        "sessionId": session.id,
        "serverId": session.inbound,
        "serverName": inbound.name if inbound else session.inbound,
        "status": "running" if active else "idle",
        "taskCount": session.tasks,
        "activeCount": len(active),
        "firstSeen": iso(session.created),
        "lastSeen": iso(session.updated),
        "streaming": any(task.id in streamed for task in active),
        "live": in_use and live.get(Worker, session.worker) is not None,
    } | present(preset=inbound and inbound.preset)


def _item(part: a2a.Part) -> View:
    if part.text is not None:
        return {"type": "text", "text": part.text}
    if part.data is not UNSET:
        return {"type": "data", "data": part.data}
    return {"type": "file"} | present(name=part.filename, mediaType=part.media_type, url=part.url)
