"""Who may read a file. A message or an output that names one passes that right on, if its sender has it.

A reader is a string: an upload's owner, a task's caller, an agent in one conversation, or a project.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from meshgate.errors import InvalidParams
from meshgate.gateway.access.principal import ADMIN, INBOUND_TOKEN, STRANGERS, TRUSTED, Principal
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import FILE_ID_PREFIX, FileLink, Setting, StoredFile, Task
from meshgate.storage.transaction import Tx
from meshgate.wire.a2a import Part
from meshgate.wire.files import file_id

ANY_PROJECT = "*"  # as a reader's project: whoever may use them all


def owner_of(uploader: Principal | Task) -> str:
    if isinstance(uploader, Task):
        return f"task:{uploader.id}"
    return uploader.owner or (f"secret:{uploader.digest}" if uploader.digest else TRUSTED)


def caller_of(owner: str, inbound: str) -> str:
    """The reader for a task's owner. An inbound's token, and strangers, are other people at each inbound."""
    return f"{owner}:{inbound}" if owner in (INBOUND_TOKEN, STRANGERS) else owner


def members_of(project: str) -> str:
    return f"project:{project}"


def readers_for(task: Task) -> set[str]:
    """Those that a running task counts as."""
    return {owner_of(task), _agent_of(task)}


def readable(db: Connection | Tx, wanted: str, readers: Collection[str]) -> StoredFile | None:
    """The file, if it is there and one of these may read it."""
    file = db.get(StoredFile, wanted)
    if file is None or not file.whole:
        return None
    if file.owner in readers or ADMIN in readers:
        return file
    return file if any(db.find(FileLink, file=wanted, reader=one, limit=1) for one in readers) else None


def attach(tx: Tx, task: Task, parts: Sequence[Part], sender: Principal | Task | None) -> None:
    """For a message to `task`. `sender` is a caller, the task's parent, or None for the operator."""
    if not (named := _named(tx, parts)):
        return
    if isinstance(sender, Principal):
        readers = {sender.owner} if sender.id else {caller_of(task.owner, task.inbound)}
        if not sender.id and task.owner != STRANGERS:
            readers.add(owner_of(sender))
    else:
        readers = readers_for(sender) if sender else {ADMIN}
    _link(tx, task, named, readers, {_agent_of(task), *readers} - {ADMIN}, "message.parts")


def publish(tx: Tx, task: Task, parts: Sequence[Part]) -> None:
    """For an output of `task`, which its parent or else its caller may then read."""
    if named := _named(tx, parts):
        if task.parent:
            receivers = {_agent_of(parent)} if (parent := tx.get(Task, task.parent)) else set()
        else:
            receivers = {caller_of(task.owner, task.inbound)}
        if task.origin == "mesh" or task.recorded:  # the answer enters the project's history
            receivers |= {members_of(task.project), members_of(ANY_PROJECT)}
        _link(tx, task, named, readers_for(task), {_agent_of(task), *receivers}, "The agent's output, parts")


def _agent_of(task: Task) -> str:
    return f"session:{task.session}" if task.session else owner_of(task)


def _named(tx: Tx, parts: Sequence[Part]) -> dict[str, int]:
    """The ids of this store's files, each with the position of a part that names it."""
    named = {file_id(part.url): place for place, part in enumerate(parts) if part.url}
    prefix = tx.live.get(Setting, FILE_ID_PREFIX) if named else None
    return {one: place for one, place in named.items() if one.startswith(prefix.value)} if prefix else {}


def _link(
    tx: Tx, task: Task, named: dict[str, int], senders: set[str], receivers: set[str], where: str
) -> None:
    files = []
    for wanted, place in named.items():
        if (file := readable(tx, wanted, senders)) is None:
            raise InvalidParams(
                f"{where}[{place}].url: the hub has no such file that the sender may read. "
                "One that is not sent within a day is removed. Upload it again.",
                field=f"message.parts[{place}].url",
            )
        files.append(file)
    for file in files:
        if file.expires:
            tx.put(replace(file, expires=0))
        for reader in receivers:
            tx.put(FileLink(task.id, file.id, reader))
