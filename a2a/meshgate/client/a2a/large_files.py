"""Files that are too large for a message travel by reference, to and from a hub whose card offers that."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlencode, urlsplit

import msgspec

from meshgate.client.files import File
from meshgate.client.http import urls
from meshgate.client.http.request import NO_LIMIT, Deadline, Request
from meshgate.errors import RemoteError
from meshgate.wire import a2a
from meshgate.wire.files import FILES_EXTENSION, Uploaded, file_id
from meshgate.wire.text import quoted

if TYPE_CHECKING:
    from meshgate.client.a2a.transport import Transport

MAX_INLINE_BYTES = 6_000_000  # in base64, this just fits the 8 MiB that a hub takes by default


class FileRoutes:
    """Where one hub takes and gives files."""

    def __init__(self, transport: "Transport", url: str, max_bytes: int, seconds: float) -> None:
        self._transport, self._url, self._max_bytes, self._seconds = transport, url, max_bytes, seconds

    def upload(self, file: File, deadline: Deadline) -> a2a.Part:
        if file.size > self._max_bytes:
            text = f"{quoted(file.name)} is over the {self._max_bytes:,} bytes that {self._url} takes."
            raise RemoteError(f"{text} Send less, or send a link.", "too_large")
        url = urls.below(self._url, "", urlencode({"name": file.name}, errors="replace"))
        headers = {"Content-Type": "".join(filter(str.isprintable, file.media_type))}
        answer = self._transport.request(Request("POST", url, headers, file.path or file.content), deadline)
        if answer.status >= 300:
            raise answer.refusal()
        try:
            stored = msgspec.json.decode(answer.body, type=Uploaded)
        except ValueError:
            raise answer.not_a2a("It names no stored file.", answer.body) from None
        return a2a.Part(url=stored.url, filename=file.name, media_type=file.media_type)

    def file_of(self, part: a2a.Part) -> File:
        """A file of this hub is fetched when it is read, from this hub, whatever host its URL names."""
        file = File.from_part(part)
        if stored := file_id(part.url or ""):
            file.download = partial(self._download, stored)
        return file

    def _download(self, stored: str) -> Iterator[bytes]:
        request = Request("GET", urls.below(self._url, f"/{stored}"), {}, limit=NO_LIMIT, download=True)
        answer = self._transport.request(request, Deadline(self._seconds, per_read=True))
        if not answer.is_stream:
            raise answer.refusal()
        return answer.iter_content()


def routes(transport: "Transport", card: a2a.AgentCard, endpoint: str, seconds: float) -> FileRoutes | None:
    """The card's file routes, moved to the origin that we call, since a hub may know it by another name."""
    for extension in card.capabilities.extensions:
        match extension.params:
            case {"url": str(url), "maxBytes": int(max_bytes)} if extension.uri == FILES_EXTENSION:
                with suppress(ValueError):
                    own = urls.checked("/" + urlsplit(url).path.lstrip("/"), endpoint)
                    return FileRoutes(transport, own, max_bytes, seconds)
    return None


def parts_of(files: list[File], room: int, hub: FileRoutes | None, deadline: Deadline) -> list[a2a.Part]:
    """Each file is inline while there is `room` for its bytes."""
    parts = []
    for given in files:
        with _downloaded(given) as file:
            if hub and file.url is None and file.size > room:
                parts.append(hub.upload(file, deadline))
            else:
                parts.append(file.to_part())
                room -= len(parts[-1].raw or b"")
    return parts


@contextmanager
def _downloaded(file: File) -> Iterator[File]:
    """A file that some hub holds for us is copied, since the agent could not follow its link."""
    if not file.download:
        yield file
        return
    with tempfile.NamedTemporaryFile(prefix="meshgate-") as copy:
        copy.writelines(file.download())
        copy.flush()
        yield File(file.name, path=copy.name, media_type=file.media_type)
