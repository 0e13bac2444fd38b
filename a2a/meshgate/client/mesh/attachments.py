"""Attachments as local files: read with a bound to send them, and written once when they arrive."""

import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

from meshgate import janitor
from meshgate.client.files import File, FileLike
from meshgate.errors import MessageRejected, PayloadTooLarge
from meshgate.home import private
from meshgate.wire import content
from meshgate.wire.mesh import MAX_CONTENT_BYTES, Attachments, Message, Payload
from meshgate.wire.text import quoted

MAX_TEMPORARY_BYTES = 1 << 30
_BLOCK_BYTES = 4096


def packed(text: str, files: Iterable[FileLike] | FileLike = ()) -> tuple[Payload, Attachments]:
    """A message's content, ready to send."""
    if not isinstance(text, str):
        raise MessageRejected(f"A message is a str, not {type(text).__name__}. Send data as JSON text.")
    if not files:
        return content.pack(text)
    several = [files] if isinstance(files, File | str | os.PathLike) else files
    return content.pack(text, [(file.name, _read(file)) for file in map(File.of, several)])


def _read(file: File) -> bytes:
    if file.url:
        raise MessageRejected(f"{quoted(file.name)} is a link. Put its address in the text, or its content.")
    if not file.path:
        return file.content
    try:
        with file.path.open("rb") as opened:
            data = opened.read(MAX_CONTENT_BYTES + 1)
    except OSError as error:
        raise MessageRejected(f"Cannot attach {quoted(str(file.path), 200)}: {error.strerror}.") from None
    if len(data) > MAX_CONTENT_BYTES:
        raise PayloadTooLarge(
            f"{quoted(file.name)} is over the {MAX_CONTENT_BYTES:,} bytes that a message holds. Send a link."
        )
    return data


class AttachmentFolder:
    """Holds a folder for each message that has attachments. Nothing is made before the first.

    What is written under `path` is the user's to keep. With no `path` the folder is private and
    temporary: it goes at `close` or with the process, and beyond 1 GiB its oldest messages go first.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._chosen = Path(path).expanduser().absolute() if path else None
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._sizes: dict[Path, int] = {}
        self._total = 0
        self._lock = threading.Lock()

    def store(self, message: Message) -> list[File]:
        """Raises `MeshError` if the attachments break a rule, and `OSError` if they cannot be written."""
        _, files = content.unpack(message.payload, message.attachments)
        identity = f"{message.message_ref} {message.message_id} {message.created_at}"
        places = content.distinct_names([name for name, _ in files])
        with self._lock:
            folder = self._root() / f"{message.sequence}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
            if not folder.exists():
                self._write(folder, dict(zip(places, [data for _, data in files], strict=True)))
        return [File(name, path=folder / place) for (name, _), place in zip(files, places, strict=True)]

    def close(self) -> None:
        with self._lock:
            if self._temporary:
                self._temporary.cleanup()
                janitor.forget(self._temporary.name)
            self._temporary, self._sizes, self._total = None, {}, 0

    def _root(self) -> Path:
        if self._chosen:
            return self._chosen
        if not self._temporary:
            self._temporary = tempfile.TemporaryDirectory(prefix="meshgate-")
            janitor.watch(self._temporary.name)
        return Path(self._temporary.name)

    def _write(self, folder: Path, files: dict[str, bytes]) -> None:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as draft:
            for name, data in files.items():
                with open(Path(draft, name), "xb", opener=private) as file:
                    file.write(data)
            try:
                os.rename(draft, folder)  # so a folder that exists is whole
            except OSError:
                if not folder.is_dir():  # else another member that shares `path` was first
                    raise
        if not self._chosen:
            self._make_room(folder, sum(len(data) + _BLOCK_BYTES for data in files.values()))

    def _make_room(self, newest: Path, size: int) -> None:
        self._total += size - self._sizes.pop(newest, 0)
        self._sizes[newest] = size
        while self._total > MAX_TEMPORARY_BYTES:
            oldest = next(iter(self._sizes))
            self._total -= self._sizes.pop(oldest)
            shutil.rmtree(oldest, ignore_errors=True)
