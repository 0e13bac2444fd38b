"""What content becomes when it crosses between A2A and the mesh."""

import mimetypes
from collections.abc import Sequence

from msgspec import UNSET

from meshgate.wire import a2a, content, mesh
from meshgate.wire.json import encode


def to_parts(message: mesh.Message) -> list[a2a.Part]:
    text, files = content.unpack(message.payload, message.attachments)
    attached = [a2a.Part(raw=data, filename=name, media_type=_media_type(name)) for name, data in files]
    return [a2a.Part(text), *attached]


def to_mesh(parts: Sequence[a2a.Part]) -> tuple[str, content.Files]:
    """Data goes as JSON text, and files as attachments. The text is blank only if there is nothing at all."""
    files = [part for part in parts if part.raw is not None]
    names = content.distinct_names([part.filename for part in files])
    text = "\n".join(_line(part) for part in parts if part.raw is None)
    if names and not text.strip():
        text = f"Attached: {', '.join(names)}"
    return text, [(name, part.raw or b"") for name, part in zip(names, files, strict=True)]


def _media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(name)
    return media_type if media_type and not compression else "application/octet-stream"


def _line(part: a2a.Part) -> str:
    if part.data is not UNSET:
        return encode(part.data).decode()
    return part.text if part.text is not None else f"{part.filename} {part.url}".lstrip()
