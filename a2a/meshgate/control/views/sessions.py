"""Sessions as operators see them: a page of rows, or what was said in one."""

from collections.abc import Set
from typing import Any

from msgspec import UNSET

from meshgate.control.core import Core
from meshgate.control.views import paging
from meshgate.control.views.catalog import View, present
from meshgate.control.views.tasks import lists
from meshgate.errors import NotFound
from meshgate.gateway.tasks import listing, sessions
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, Session, Task, Token, Worker
from meshgate.wire import a2a
from meshgate.wire.text import iso, now_us, quoted

IDLE_US = 30 * 60 * 1_000_000  # after this, a worker closes a session by itself


def page(core: Core, query: paging.Query, streamed: Set[str]) -> View:
    """`sessions`, the one used last first, and `sessionNextOffset`."""
    wanted = paging.Page.of(query, "session")
    read = core.store.scan if wanted.offset else core.store.read
    found = read(lambda db: db.find(Session, order="-updated", limit=wanted.end + 1))
    streaming = {task.session for task_id in streamed if (task := core.store.live.get(Task, task_id))}
    return {
        "sessions": [_row(core.store.live, one, streaming) for one in found[wanted.offset : wanted.end]],
        "sessionNextOffset": wanted.next_offset(len(found)),
    }


def find(core: Core, query: paging.Query) -> Session:
    """By `contextId`, and perhaps `serverId` or `sessionId`. Where several match, the one used last."""
    context_id = paging.text(query, "contextId", required=True)
    where = present(inbound=paging.text(query, "serverId"), id=paging.text(query, "sessionId"))
    found = core.store.scan(lambda db: db.find(Session, context_id=context_id, **where))
    if not found:
        raise NotFound(f"There is no session {quoted(context_id)}.")
    return max(found, key=lambda one: one.updated)


def conversation(core: Core, session: Session) -> list[View]:
    return [
        {"role": "user" if said.role == "ROLE_USER" else "assistant", "content": list(map(_item, said.parts))}
        for said in sessions.conversation(core.store, session.context_id, session.inbound, session.owner)
    ]


def whole(core: Core, query: paging.Query) -> View:
    """Its `row`, what was `said`, and its latest `tasks`."""
    session = find(core, query)
    where: dict[str, Any] = {
        "context_id": session.context_id,
        "inbound": session.inbound,
        "owner": session.owner,
    }
    return {
        "row": _row(core.store.live, session, frozenset()),
        "said": conversation(core, session),
        "tasks": lists.rows(core, listing.newest(core.store, paging.Page().limit, **where)),
    }


def caller_of(live: Memory, session: Session) -> str:
    """A token's name; or a word for all who share the session, such as `trusted`."""
    return next(
        (one.name for one in live.all(Token) if one.id == session.owner and not one.admin), session.owner
    )


def _row(live: Memory, session: Session, streaming: Set[str]) -> View:
    inbound, active = live.get(Inbound, session.inbound), live.group(Task, "session", session.id)
    in_use = bool(active) or now_us() - session.updated < IDLE_US
    return {
        "contextId": session.context_id,
        "sessionId": session.id,
        "serverId": session.inbound,
        "serverName": inbound.name if inbound else session.inbound,
        "caller": caller_of(live, session),
        "status": "running" if active else "idle",
        "taskCount": session.tasks,
        "activeCount": len(active),
        "firstSeen": iso(session.created),
        "lastSeen": iso(session.updated),
        "streaming": session.id in streaming,
        "live": in_use and live.get(Worker, session.worker) is not None,
    } | present(preset=inbound and inbound.preset)


def _item(part: a2a.Part) -> View:
    if part.text is not None:
        return {"type": "text", "text": part.text}
    if part.data is not UNSET:
        return {"type": "data", "data": part.data}
    return {"type": "file"} | present(name=part.filename, mediaType=part.media_type, url=part.url)
