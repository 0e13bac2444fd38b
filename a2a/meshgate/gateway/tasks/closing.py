"""Ends a streamed artifact with a chunk that holds all of it, in place of the empty one that is stored.

Some clients, such as Google ADK's, take the chunk with `lastChunk` for the answer, and others put a line
break between parts. A chunk without `append` replaces the artifact, so the rest lose nothing by it.
"""

from collections.abc import Generator
from contextlib import closing

from msgspec.structs import replace

from meshgate.gateway.tasks.event_log import decode
from meshgate.wire.a2a import Artifact, ArtifactUpdate, Part, StreamResponse
from meshgate.wire.fold import Fold
from meshgate.wire.json import encode

MAX_BYTES = 1 << 20  # held for one stream. An artifact that passes this ends as it is stored

_Items = Generator[list[tuple[int, bytes, bool]], None, None]


def with_whole_artifacts(stream: _Items) -> _Items:
    """The same events under the same ids. An artifact whose start this stream never gave is left as it is."""
    artifacts = _OpenArtifacts()
    with closing(stream):
        for items in stream:
            yield [(seq, artifacts.outgoing(body), last) for seq, body, last in items]


class _Chunks:
    """An artifact so far. A run of plain text is held as bytes, since it may come a letter at a time."""

    __slots__ = ("first", "later", "size")

    def __init__(self, first: Artifact, size: int) -> None:
        self.first, self.size = first, size
        self.later: list[bytearray | list[Part]] = []

    def add(self, parts: list[Part], event_size: int) -> int:
        """Returns how many bytes more it holds."""
        if len(parts) == 1 and (text := parts[0].text) is not None and parts[0] == Part(text):
            if not (self.later and isinstance(run := self.later[-1], bytearray)):
                self.later.append(run := bytearray())
            run += text.encode()
            event_size = len(text.encode())
        else:
            self.later.append(parts)
        self.size += event_size
        return event_size

    def whole(self) -> Artifact:
        fold = Fold()
        later = [[Part(one.decode())] if isinstance(one, bytearray) else one for one in self.later]
        for parts in (self.first.parts, *later):
            chunk = ArtifactUpdate("", replace(self.first, parts=parts), append=True)
            fold.add(StreamResponse(artifact_update=chunk))
        [artifact] = fold.task().artifacts or []
        return artifact


class _OpenArtifacts:
    __slots__ = ("_by_id", "_size")

    def __init__(self) -> None:
        self._by_id: dict[str, _Chunks] = {}
        self._size = 0

    def outgoing(self, body: bytes) -> bytes:
        if len(body) > MAX_BYTES:  # not worth decoding, so whatever it adds to is not known
            self._by_id, self._size = {}, 0
            return body
        event = decode(body)
        if event.task:
            for artifact in event.task.artifacts or ():
                self._take_up(artifact)
        elif (chunk := event.artifact_update) and (whole := self._add(chunk, len(body))):
            return encode(StreamResponse(artifact_update=replace(chunk, artifact=whole, append=False)))
        return body

    def _add(self, chunk: ArtifactUpdate, size: int) -> Artifact | None:
        """Returns the whole artifact, if this chunk ends it."""
        name = chunk.artifact.artifact_id
        if not chunk.append:
            self._forget(name)
            if not chunk.last_chunk:
                self._begin(chunk.artifact, size)
        elif chunks := self._by_id.get(name):
            self._size += chunks.add(chunk.artifact.parts, size)
            if self._size > MAX_BYTES:
                self._forget(name)
            elif chunk.last_chunk:
                self._forget(name)
                return chunks.whole()
        return None

    def _take_up(self, artifact: Artifact) -> None:
        """Begins with an artifact as it stood when the stream opened. Text after a file or data may go on."""
        parts, size = artifact.parts, len(encode(artifact))
        if len(parts) > 1 and parts[-2].text is None:
            self._begin(replace(artifact, parts=parts[:-1]), size)
            self._add(ArtifactUpdate("", replace(artifact, parts=parts[-1:]), append=True), 0)
        else:
            self._begin(artifact, size)

    def _begin(self, artifact: Artifact, size: int) -> None:
        if self._size + size <= MAX_BYTES:
            self._by_id[artifact.artifact_id] = _Chunks(artifact, size)
            self._size += size

    def _forget(self, name: str) -> None:
        if chunks := self._by_id.pop(name, None):
            self._size -= chunks.size
