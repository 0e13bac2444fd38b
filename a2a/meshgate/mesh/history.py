"""Reads what a project has stored."""

from typing import Any

from meshgate.errors import BadRequest, NotFound
from meshgate.mesh import projects
from meshgate.mesh.draft import searchable
from meshgate.mesh.run import peer
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Delivery, Member, Message, Presence
from meshgate.storage.store import Store
from meshgate.wire import mesh
from meshgate.wire.json import encode

MAX_PAGE = 500


def page(
    store: Store,
    project: str,
    *,
    before: str | None = None,
    after: str | None = None,
    limit: int = 50,
    sender: str | None = None,
    text: str | None = None,
) -> list[Message]:
    """Oldest first. With no cursor, the newest."""
    projects.need(store.live, project)
    where: dict[str, Any] = {"project": project}
    if before is not None and after is not None:
        raise BadRequest("Give `before` or `after`, not both.")
    if sender is not None:
        where["sender"] = mesh.check_name("member name", sender)
    if text:
        where["text__has"] = searchable(text)
    cursor = {
        test: _sequence(ref, project)
        for test, ref in (("sequence__lt", before), ("sequence__gt", after))
        if ref is not None
    }
    order = "-sequence" if after is None else "sequence"

    def query(db: Connection) -> list[Message]:
        count = min(max(limit, 1), MAX_PAGE)
        taken: list[int] = []
        total = 0
        for sequence, size in db.columns(
            Message, "sequence size", order=order, limit=count, **where, **cursor
        ):
            total += size
            if total > mesh.MAX_CONTENT_BYTES:
                break
            taken.append(sequence)
        if not taken:
            return []
        return db.find(Message, order="sequence", sequence__ge=min(taken), sequence__le=max(taken), **where)

    return store.search(query) if text else store.read(query)


def serialised(message: Message, with_auto: bool) -> bytes:
    """The message in JSON. Only those who asked for the feature `auto` see its fields."""
    body = bytes(message.body)
    return (
        b'%b,"auto":true,"state":%b}' % (body[:-1], encode(message.state))
        if with_auto and message.auto
        else body
    )


def as_listed(message: Message, with_auto: bool) -> bytes:
    """The same for history, where those who ask for our fields also learn its sender's credential."""
    body = serialised(message, with_auto)
    if with_auto and message.credential:
        return b'%b,"credential":%b}' % (body[:-1], encode(message.credential))
    return body


def outcomes(store: Store, ref: str) -> mesh.Outcomes:
    project, sequence = mesh.parse_ref(ref)
    if found := outcomes_between(store, project, sequence, sequence):
        return found[sequence]
    raise NotFound(f"There is no message {ref}.")


def outcomes_between(store: Store, project: str, first: int, last: int) -> dict[int, mesh.Outcomes]:
    """By sequence, for those messages from `first` to `last` that are stored."""

    def query(db: Connection) -> list[Delivery]:
        begun = db.find(Delivery, project=project, first__le=first, order="-first", limit=1)
        return begun + db.find(Delivery, project=project, first__gt=first, first__le=last)

    return {
        sequence: mesh.Outcomes(f"{project}:{sequence}", message_id, delivery.outcomes(place))
        for delivery in store.read(query)
        for place, message_id in enumerate(delivery.ids)
        if first <= (sequence := delivery.first + place) <= last
    }


def roster(store: Store, project: str) -> mesh.Roster:
    projects.need(store.live, project)
    waiting = store.read(lambda db: db.columns(Member, "name waiting", project=project, waiting__gt=0))
    present = sorted(store.live.group(Presence, "project", project), key=lambda presence: presence.name)
    return mesh.Roster(list(map(peer, present)), dict(waiting))


def _sequence(ref: str, project: str) -> int:
    home, sequence = mesh.parse_ref(ref)
    if home != project:
        raise BadRequest(f"{ref} is not in the project {project!r}.")
    return sequence
