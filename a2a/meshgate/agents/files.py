"""A turn's files. Small ones travel inside a message, and large ones by reference."""

import hashlib
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from meshgate.agents.parts import file_parts
from meshgate.agents.results import Unsendable, to_part, to_text
from meshgate.agents.runtime.run import Run
from meshgate.agents.runtime.sessions import Session
from meshgate.client.files import File
from meshgate.errors import Canceled, Refused
from meshgate.wire.a2a import Part
from meshgate.wire.content import distinct_names
from meshgate.wire.files import file_id
from meshgate.wire.mesh import MAX_CONTENT_BYTES
from meshgate.wire.text import quoted

_PART_BYTES = 80  # of JSON round a file's content, name and media type


class HubFile(File):
    """A file that the hub holds. It is copied to the worker's disk when its path or content is first used."""

    __slots__ = ("_copied", "_lock", "_place", "_run", "_size", "_url")

    def __init__(self, name: str, part: Part, size: int, place: Session, run: Run) -> None:
        self.name, self.url, self.download, self._content = name, None, None, None
        self.media_type = File(name, b"", media_type=part.media_type).media_type
        self._url, self._size, self._place, self._run = part.url or "", size, place, run
        self._copied: tuple[Path, int] | None = None  # where, and that copy's time of change
        self._lock = threading.Lock()

    @property
    def path(self) -> Path:  # type: ignore[override]
        with self._lock:
            if not self._copied:
                self._run.check()
                path = self._place.folder / self.name
                self._run.host.transfers.download(self._run, file_id(self._url), path)
                os.utime(path, (past := time.time() - 10, past))  # so any write shows, on a coarse clock too
                self._copied = path, path.stat().st_mtime_ns
            return self._copied[0]

    @property
    def size(self) -> int:
        return self._size if self.unchanged_url else super().size

    @property
    def unchanged_url(self) -> str:
        """Its URL at the hub, unless the agent has written to its copy."""
        with suppress(OSError):
            if not self._copied or self._copied[0].stat().st_mtime_ns == self._copied[1]:
                return self._url
        return ""

    def _journal_identity(self) -> object:
        return self.name, file_id(self._url)


def local_files(parts: list[Part], run: Run) -> list[File]:
    """Each has a path until the run ends, or else is a link. Names are made safe to join to a folder."""
    parts = file_parts(parts)
    if not parts:
        return []
    place, names = run.temporary(), distinct_names([part.filename for part in parts])
    return [_local_file(part, name, place, run) for part, name in zip(parts, names, strict=True)]


def _local_file(part: Part, name: str, place: Session, run: Run) -> File:
    if part.raw is not None:
        (place.folder / name).write_bytes(part.raw)
        return File(name, path=place.folder / name, media_type=part.media_type)
    stored = file_id(part.url)
    if stored and (size := run.host.transfers.size(run, stored)) is not None:
        return HubFile(name, part, size, place, run)
    return File(name, url=part.url, media_type=part.media_type)


def result_parts(values: tuple[object, ...], run: Run) -> list[Part]:
    """A file is inline if there is room in the task's output, and in a mesh message that will carry it."""
    room = run.host.max_output_bytes - run.size
    if run.start.on_mesh:
        room = min(room, MAX_CONTENT_BYTES * 4 // 3 - run.size)
    return _parts(values, room, run, remember=run.preset.durable)


def message_parts(values: list[object], run: Run) -> list[Part]:
    """For a child. What is inline fits a mesh message too."""
    texts = sum(len(value.encode(errors="replace")) for value in values if isinstance(value, str))
    return _parts(values, (MAX_CONTENT_BYTES - texts) * 4 // 3, run, remember=False)


def _parts(values: tuple[object, ...] | list[object], room: int, run: Run, *, remember: bool) -> list[Part]:
    """`room` counts bytes of JSON, in which a file grows by a third."""
    parts = []
    for value in values:
        needed = _inline_bytes(value) if isinstance(value, File) else 0
        if isinstance(value, File) and needed > max(room, 0):
            url = _remembered_upload(value, run) if remember else _upload(value, run)
            parts.append(Part(url=url, filename=value.name, media_type=value.media_type))
        else:
            room -= needed
            parts.append(to_part(value, max(run.host.max_output_bytes, needed)))
    return parts


def _inline_bytes(file: File) -> int:
    """0 for a link, and for what cannot be read: `to_part` says why."""
    labels = len((to_text(file.name) + to_text(file.media_type)).encode())
    with suppress(OSError):
        if file.url is None and (
            isinstance(file, HubFile)
            or (file.path.is_file() and os.access(file.path, os.R_OK) if file.path else _holds_bytes(file))
        ):
            return (file.size + 2) // 3 * 4 + labels + _PART_BYTES
    return 0


def _holds_bytes(file: File) -> bool:
    return isinstance(file.content, bytes | bytearray)


def _upload(file: File, run: Run) -> str:
    if isinstance(file, HubFile) and (url := file.unchanged_url):
        return url
    try:
        return run.host.transfers.upload(run, file)
    except Canceled:
        raise
    except Refused as error:
        raise Unsendable(f"the file {quoted(file.name)} of {file.size:,} bytes", str(error)) from None


def _remembered_upload(file: File, run: Run) -> str:
    """A replay gives the same file the same URL, so its output is the same, and is not sent again."""
    if isinstance(file, HubFile) and (url := file.unchanged_url):
        return url
    replay = run.replay
    assert replay
    if file.path:
        with file.path.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
    else:
        digest = hashlib.sha256(file.content).hexdigest()
    key = replay.key("upload", (file.name, digest), threads=True)
    if stored := replay.take(key):
        return str(stored["url"])
    with replay.operation():
        url = _upload(file, run)
        replay.store(key, f"upload {file.name}", {"url": url})
    return url
