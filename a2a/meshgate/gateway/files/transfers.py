"""Moves a file into and out of the store, a chunk at a time, so that its size costs no memory."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from gevent.lock import Semaphore
from msgspec.structs import replace

from meshgate.errors import Conflict, NotFound, Refused, Unavailable
from meshgate.gateway.access.principal import ADMIN
from meshgate.gateway.files import links
from meshgate.storage import files
from meshgate.storage.rows import CHUNK_BYTES, FILE_ID_PREFIX, FileChunk, FileLink, Setting, StoredFile, Task
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import states

# How long an upload is kept, in microseconds: one that no message has named, and one that has stalled.
UNSENT_US = 86_400 * 1_000_000
UNFINISHED_US = 300 * 1_000_000  # from its last chunk; the server drops a slow sender well before that

_writing = Semaphore(2)  # however many upload, another write waits behind no more chunks than these


class QuotaExceeded(Refused):
    code = "quota_exceeded"
    status = 507


def missing() -> NotFound:
    """Another caller's file looks exactly like a missing one."""
    return NotFound("There is no such file, or it is not yours to read.")


class Upload:
    """One file on its way in."""

    def __init__(self, store: Store, owner: str, name: str, media_type: str, quota: int) -> None:
        self._store, self._quota = store, quota
        self._file = StoredFile("", owner, name, media_type, 0, 0)

    def receive(self, pieces: Iterable[bytes], announced: int) -> StoredFile:
        """Stores all of it, or leaves nothing. `announced` is its size if that is known, or else 0."""
        try:
            for chunk, last in _chunks(pieces):
                with _writing:
                    self._file = self._store.write(partial(self._append, chunk, last, announced))
        except BaseException:
            if self._file.id:
                with suppress(Unavailable):  # then it expires
                    self._store.write(lambda tx: files.condemn(tx, self._file.id))
                    files.remove(self._store, self._file.id)
            raise
        return self._file

    def _append(self, chunk: bytes, last: bool, announced: int, tx: Tx) -> StoredFile:
        file = self._file
        if file.id and tx.get(StoredFile, file.id) != file:
            raise Unavailable("The upload took so long that it was given up. Send it again.")
        overhead = 0 if file.id else files.ROW_BYTES
        used = files.usage(tx, file.owner)
        if 0 < self._quota < used + overhead + max(len(chunk), announced - file.size):
            raise QuotaExceeded(
                f"With this one, your files would take over {self._quota:,} bytes (file_quota_bytes). "
                "Remove some with DELETE on their URLs, or have the operator prune the tasks that hold them."
            )
        if not file.id:
            prefix = tx.get(Setting, FILE_ID_PREFIX) or tx.put(Setting(FILE_ID_PREFIX, secrets.token_hex(4)))
            file = replace(file, id=prefix.value + secrets.token_hex(16), created=tx.now())
        if chunk:
            tx.put(FileChunk(file.id, file.size // CHUNK_BYTES, chunk))
        files.charge(tx, file.owner, overhead + len(chunk))
        expires = tx.now() + (UNSENT_US if last else UNFINISHED_US)
        return tx.put(replace(file, size=file.size + len(chunk), whole=last, expires=expires))


def _chunks(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Each chunk, and whether it is the last."""
    held = b""
    for piece in pieces:
        held += piece
        while len(held) > CHUNK_BYTES:
            yield held[:CHUNK_BYTES], False
            held = held[CHUNK_BYTES:]
    yield held, True


def read(store: Store, file: StoredFile, start: int, stop: int) -> Iterator[bytes]:
    """Its bytes from `start` up to `stop`. Raises `NotFound` if it is removed meanwhile."""
    while start < stop:
        number, offset = divmod(start, CHUNK_BYTES)
        chunk = store.scan(lambda db: db.get(FileChunk, (file.id, number)))  # noqa: B023
        if chunk is None:
            raise missing()
        yield chunk.data[offset : offset + stop - start]
        start += CHUNK_BYTES - offset


def delete(store: Store, file_id: str, readers: set[str]) -> None:
    """For its owner, or the operator."""

    def condemn(tx: Tx) -> None:
        file = links.readable(tx, file_id, readers)
        if file is None or readers.isdisjoint({file.owner, ADMIN}):
            raise NotFound("There is no such file, or it is not yours to delete.")
        for task_id in {link.task for link in tx.find(FileLink, file=file_id)}:
            if (task := tx.get(Task, task_id)) and task.state not in states.TERMINAL:
                raise Conflict("An unfinished task has this file. Wait for its end, or cancel it.")
        files.condemn(tx, file_id)

    store.write(condemn)
    files.remove(store, file_id)
