"""A file that travels to or from an agent."""

import mimetypes
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from meshgate.wire.a2a import Part


class File:
    """A name and exactly one of `content`, `path` and `url`. A URL is never fetched.

    The exception is a large file that a hub holds: that has a `download`, which is used when it is read.
    """

    __slots__ = ("_content", "download", "media_type", "name", "path", "url")

    def __init__(
        self,
        name: str,
        content: bytes | str | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        url: str | None = None,
        media_type: str | None = None,
    ) -> None:
        if (content is None) + (path is None) + (url is None) != 2:
            raise TypeError("File takes exactly one of content=, path= and url=.")
        self.name = name
        self.path = None if path is None else Path(path)
        self.url = url
        self.download: Callable[[], Iterator[bytes]] | None = None
        self.media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        self._content = content.encode() if isinstance(content, str) else content

    def __repr__(self) -> str:
        return f"File({self.name!r}, media_type={self.media_type!r})"

    @property
    def content(self) -> bytes:
        if self.path:
            return self.path.read_bytes()
        if self.download:
            return b"".join(self.download())
        if self._content is None:
            raise ValueError(f"{self.name!r} is a link, which is not fetched for you. See its url.")
        return self._content

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path else len(self.content)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it to `path`, a piece at a time. A download that breaks off leaves no file."""
        if self.path:
            shutil.copyfile(self.path, path)
            return
        pieces = self.download() if self.download else [self.content]
        with open(path, "wb") as target:
            try:
                target.writelines(pieces)
            except BaseException:
                os.unlink(path)
                raise

    @classmethod
    def of(cls, file: "FileLike") -> "File":
        return file if isinstance(file, File) else cls(Path(file).name, path=file)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(part.filename, part.raw, url=part.url, media_type=part.media_type)

    def to_part(self) -> Part:
        raw = self.content if self.url is None else None
        return Part(raw=raw, url=self.url, filename=self.name, media_type=self.media_type)


FileLike = File | str | os.PathLike[str]
