"""Carries large files between this hub and an outbound, since neither may follow the other's links."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from meshgate.client.a2a.result import Result
from meshgate.client.files import File
from meshgate.errors import TooLarge
from meshgate.gateway.files import links, transfers
from meshgate.settings import Settings
from meshgate.storage.rows import Task
from meshgate.storage.store import Store
from meshgate.wire.a2a import Part
from meshgate.wire.files import FILES_PATH, file_id
from meshgate.wire.text import quoted


def outgoing(store: Store, task: Task, parts: list[Part], limit: int) -> tuple[list[Part], list[File]]:
    """Takes out of `parts` the files of this hub that `task` may read. They may have `limit` bytes in all."""
    plain, files = [], []
    for part in parts:
        wanted = file_id(part.url)
        read = partial(links.readable, wanted=wanted, readers=links.readers_for(task))
        if not (stored := store.read(read) if wanted else None):
            plain.append(part)
            continue
        if (limit := limit - stored.size) < 0:
            raise TooLarge(f"{quoted(stored.name)} is too large for this remote agent. Send it a link.")
        files.append(File.from_part(part))
        files[-1].download = partial(transfers.read, store, stored, 0, stored.size)
    return plain, files


def stored_here(store: Store, settings: Settings, task: Task, result: Result) -> Result:
    """The result with the files that the remote holds copied to this hub, for the task's caller to read."""
    if not any(part.url for part in result.parts):
        return result
    held = {file.url: file for file in result.files if file.download}
    here: dict[str | None, str] = {}
    for url, file in held.items():
        name, media_type = _clean(file.name) or "file", _clean(file.media_type)
        upload = transfers.Upload(store, links.owner_of(task), name, media_type, settings.file_quota_bytes)
        stored = upload.receive(_bounded(file, settings.max_file_bytes), 0)
        here[url] = f"{task.base_url or 'http://localhost'}{FILES_PATH}/{stored.id}"
    if not here:
        return result
    store.write_with_retries(lambda tx: links.publish(tx, task, [Part(url=url) for url in here.values()]))
    parts = [replace(part, url=here[part.url]) if part.url in here else part for part in result.parts]
    return Result(result.state, parts, result.task_id, result.context_id, result.status_text)


def _bounded(file: File, limit: int) -> Iterator[bytes]:
    assert file.download
    left = limit
    for piece in file.download():
        if (left := left - len(piece)) < 0:
            raise TooLarge(f"The remote's file {quoted(file.name)} is over {limit:,} bytes (max_file_bytes).")
        yield piece


def _clean(text: str) -> str:
    return "".join(filter(str.isprintable, text[:255]))
