"""Removes stored files, in small writes, and keeps count of each owner's bytes."""

from functools import partial

from msgspec.structs import replace

from meshgate.storage.rows import (
    CHUNK_BYTES,
    FILE_ID_PREFIX,
    FileChunk,
    FileLink,
    FileUsage,
    Setting,
    StoredFile,
)
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire.text import now_us

ROW_BYTES = 4096  # what a file is charged beside its size, so that empty ones fill a quota too
CHUNKS_A_WRITE = 4  # every other write waits behind these, and SQLite may overwrite them with zeros
_AT_ONCE = 1  # an `expires` that has long passed; 0 would mean never


def charge(tx: Tx, owner: str, size: int) -> None:
    if total := usage(tx, owner) + size:
        tx.put(FileUsage(owner, total))
    else:
        tx.delete(FileUsage(owner, 0))


def usage(tx: Tx, owner: str) -> int:
    used = tx.get(FileUsage, owner)
    return used.size if used else 0


def condemn(tx: Tx, file_id: str) -> None:
    """From now on nobody can read or send it. `remove` takes its bytes."""
    if file := tx.get(StoredFile, file_id):
        tx.put(replace(file, whole=False, expires=_AT_ONCE))


def unlink(tx: Tx, task_id: str) -> None:
    """For a task that is being deleted. A file goes with the last task that has it."""
    if not tx.get(Setting, FILE_ID_PREFIX):  # this store has never had a file
        return
    links = tx.find(FileLink, task=task_id)
    for link in links:
        tx.delete(link)
    for file_id in {link.file for link in links}:
        if not tx.find(FileLink, file=file_id, limit=1):
            condemn(tx, file_id)


def remove(store: Store, file_id: str) -> None:
    """Removes a file if it has expired. Cut short, it leaves an expired file for the next sweep."""
    while store.write(partial(_remove_some, file_id)):
        pass


def remove_expired(store: Store) -> None:
    """Uploads that were never sent, that a dead hub left unfinished, or whose tasks are gone."""
    while ids := store.read(
        lambda db: db.columns(StoredFile, "id", expires__gt=0, expires__le=now_us(), limit=100)
    ):
        for (file_id,) in ids:
            remove(store, file_id)


def _remove_some(file_id: str, tx: Tx) -> bool:
    """Takes chunks from the end. Returns whether any are left."""
    file = tx.get(StoredFile, file_id)
    if file is None or not 0 < file.expires <= tx.now():
        return False
    chunks_left = max((file.size - 1) // CHUNK_BYTES + 1 - CHUNKS_A_WRITE, 0)
    tx.purge(FileChunk, file=file_id, number__ge=chunks_left)
    if chunks_left:
        left = tx.put(replace(file, size=chunks_left * CHUNK_BYTES, whole=False, expires=_AT_ONCE))
        charge(tx, file.owner, left.size - file.size)
    else:
        tx.delete(file)
        charge(tx, file.owner, -file.size - ROW_BYTES)
    return bool(chunks_left)
