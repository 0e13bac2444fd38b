"""A large broadcast is stored once, in its project's history, however many agents it reaches.

Each of their tasks has a line in its place, and its worker fetches the content.
"""

from meshgate.mesh.exchange import opened
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Message
from meshgate.storage.store import Store
from meshgate.wire import a2a, content, conversion, mesh

SHARED_FROM_BYTES = 64 << 10


def is_shared(message: mesh.Message) -> bool:
    return (
        message.target.type == "project"
        and content.size(message.payload, message.attachments) > SHARED_FROM_BYTES
    )


def parts_to_store(message: mesh.Message) -> list[a2a.Part]:
    if is_shared(message):
        return [a2a.Part(f"(a large broadcast, which is in the project's history as {message.message_ref})")]
    return conversion.to_parts(message)


def content_of(store: Store, project: str, sequence: int) -> list[a2a.Part]:
    def read(db: Connection) -> list[a2a.Part]:
        row = db.get(Message, (project, sequence))
        return conversion.to_parts(opened(row)) if row else [a2a.Part("(a broadcast that has been pruned)")]

    return store.scan(read)
