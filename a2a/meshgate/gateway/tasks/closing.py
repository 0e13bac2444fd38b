"""Reshapes a stream's chunks for clients that do not join them as the specification says.

What is stored does not change, and a client that does join them gets the same artifacts.
"""

from collections.abc import Generator
from contextlib import closing

from msgspec.structs import replace

from meshgate.gateway.tasks.event_log import decode
from meshgate.wire.a2a import Artifact, ArtifactUpdate, Part, SendMessageRequest, StreamResponse
from meshgate.wire.fold import Fold
from meshgate.wire.json import encode

MAX_BYTES = 1 << 20  # held for one stream

_Item = tuple[int, bytes, bool]
_Items = Generator[list[_Item], None, None]


def reshaped(stream: _Items, version: str, request: object) -> _Items:
    """The stream as this request's client needs it.

    No whole artifact closes a 0.3 stream, since CrewAI and LiteLLM would add it to the chunks before.
    """
    options = request.configuration if isinstance(request, SendMessageRequest) else None
    modes = options.accepted_output_modes if options else []
    if modes and all(mode.endswith("json") for mode in modes):
        stream = with_unbroken_text(stream)
    return with_whole_artifacts(stream) if version == "1.0" else stream


def with_unbroken_text(stream: _Items) -> _Items:
    """Sends each run of text chunks as one, under the id of its last.

    A caller that accepts only JSON has no use for part of a text. CrewAI is one, and puts spaces
    between chunks.
    """
    run = _TextRun()
    with closing(stream):
        for items in stream:
            yield [ready for item in items for ready in run.outgoing(item)]


def with_whole_artifacts(stream: _Items) -> _Items:
    """Makes the last chunk of an artifact hold all of it, unless this stream never gave its start.

    Google ADK takes that chunk for the answer, and the gateway plugin puts line breaks between chunks.
    """
    artifacts = _OpenArtifacts()
    with closing(stream):
        for items in stream:
            yield [(seq, artifacts.outgoing(body), last) for seq, body, last in items]


def _plain_text(parts: list[Part]) -> str | None:
    """The text of a chunk that has nothing else."""
    text = parts[0].text if len(parts) == 1 else None
    return text if text is not None and parts[0] == Part(text) else None


class _TextRun:
    __slots__ = ("_first", "_seq", "_text")

    def __init__(self) -> None:
        self._first: ArtifactUpdate | None = None
        self._seq, self._text = 0, bytearray()

    def outgoing(self, item: _Item) -> list[_Item]:
        chunk = decode(item[1]).artifact_update
        text = _plain_text(chunk.artifact.parts) if chunk else None
        if chunk is None or text is None:
            return [*self._flush(), item]
        first = self._first
        goes_on = first and chunk.append and chunk.artifact.artifact_id == first.artifact.artifact_id
        ready = [] if goes_on else self._flush()
        self._first, self._seq = replace(self._first or chunk, last_chunk=chunk.last_chunk), item[0]
        self._text += text.encode()
        return ready + self._flush() if chunk.last_chunk or len(self._text) > MAX_BYTES else ready

    def _flush(self) -> list[_Item]:
        if not (chunk := self._first):
            return []
        chunk.artifact.parts = [Part(self._text.decode())]
        self._first, self._text = None, bytearray()
        return [(self._seq, encode(StreamResponse(artifact_update=chunk)), False)]


class _Chunks:
    """An artifact so far. A run of plain text is held as bytes, since it may come a letter at a time."""

    __slots__ = ("first", "later", "size")

    def __init__(self, first: Artifact, size: int) -> None:
        self.first, self.size = first, size
        self.later: list[bytearray | list[Part]] = []

    def add(self, parts: list[Part], event_size: int) -> int:
        """Returns how many bytes more it holds."""
        if (text := _plain_text(parts)) is not None:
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
