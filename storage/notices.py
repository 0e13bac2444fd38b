"""What a commit tells every hub, once it is synced and in the order of commits."""

import msgspec

from meshgate.storage.rows import Event, Message, Presence
from meshgate.wire.mesh import Status


class Notice(msgspec.Struct, tag=True, gc=False):
    pass


class Joined(Notice):
    presence: Presence


class Left(Notice):
    presences: list[Presence]  # of one project
    reason: str


class Posted(Notice):
    """A run of messages."""

    to: list[str]  # presence ids
    ids: list[str]
    mail: bool
    messages: list[Message]


class Reported(Notice):
    watcher: str  # a presence id
    ids: list[str]
    to: list[str]  # each message has this outcome for each of these recipients
    status: Status
    error: str | None = None


class Appended(Notice):
    event: Event


class ForWorker(Notice):
    link: str
    frame: msgspec.Raw


class CallerClosed(Notice):
    caller: str


class Relayed(Notice):
    """A client's word about a request of its own, for whichever hub holds that request open."""

    key: str
    body: msgspec.Raw


AnyNotice = Relayed | Joined | Left | Posted | Reported | Appended | ForWorker | CallerClosed
