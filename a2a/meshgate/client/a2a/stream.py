"""A remote task's text, as it arrives."""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from typing import Self

from meshgate.client.a2a.leniency import output
from meshgate.client.a2a.result import FileOf, Result
from meshgate.client.files import File
from meshgate.wire import states
from meshgate.wire.a2a import Artifact, StreamResponse, text_of
from meshgate.wire.fold import Fold


class Stream:
    """Gives the answer's text in chunks. Once they end, `result` holds all that came of the task."""

    def __init__(
        self,
        events: Generator[StreamResponse, None, None],
        continued: bool = False,
        file_of: FileOf = File.from_part,
    ) -> None:
        self._builder = ResultBuilder(file_of=file_of)
        self._chunks = _chunks(events, self._builder, continued)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._chunks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._chunks.close()

    @property
    def result(self) -> Result:
        """The task as far as it has been read."""
        return self._builder.result()


class ResultBuilder:
    """What a call's events come to: a task, or a direct reply."""

    def __init__(self, events: Iterable[StreamResponse] = (), file_of: FileOf = File.from_part) -> None:
        self._fold, self._file_of = Fold(), file_of
        self._reply: Result | None = None
        for event in events:
            self.add(event)

    def add(self, event: StreamResponse) -> None:
        if event.message:
            self._reply = Result.of(event.message, self._file_of)
        else:
            self._fold.add(event)

    def result(self) -> Result:
        return self._reply or Result.of(self._fold.task(), self._file_of)


class NewText:
    """Picks out of each event the text that no earlier one gave. Artifacts are set apart by a line break."""

    def __init__(self, continued: bool) -> None:
        self._given: dict[str, list[str]] = {}
        self._last_artifact: str | None = None
        self._opens_with_old_text = continued

    def of(self, event: StreamResponse) -> Iterator[str]:
        old, self._opens_with_old_text = self._opens_with_old_text, False
        if chunk := event.artifact_update:
            yield from self._give(chunk.artifact, self._unseen(chunk.artifact, chunk.append))
        elif task := event.task:
            for artifact in task.artifacts or ():
                text = self._unseen(artifact, append=False)
                if not old or task.status.state in states.SETTLED:
                    yield from self._give(artifact, text)

    def closing(self, result: Result) -> Iterator[str]:
        """A question, a direct reply, or the last words of a task with no text in its artifacts."""
        if result.state in states.INTERRUPTED:
            yield from self._give(Artifact("question"), result.status_text)
        elif not (
            result.task and any(text_of(output.visible(one.parts)) for one in result.task.artifacts or ())
        ):
            yield from self._give(Artifact("reply"), result.text)

    def _unseen(self, artifact: Artifact, append: bool) -> str:
        text, given = (
            text_of(output.visible(artifact.parts)),
            self._given.setdefault(artifact.artifact_id, []),
        )
        if append:
            given.append(text)
            return text
        before, given[:] = "".join(given), [text]
        if text.startswith(before):
            return text[len(before) :]
        unbroken = "".join(part.text or "" for part in output.visible(artifact.parts))
        if unbroken.startswith(before):  # it came in chunks, with data or files among them
            return unbroken[len(before) :]
        self._last_artifact = ""  # it was replaced, so it starts again on a line of its own
        return text

    def _give(self, artifact: Artifact, text: str) -> Iterator[str]:
        if text:
            yield text if self._last_artifact in (None, artifact.artifact_id) else f"\n{text}"
            self._last_artifact = artifact.artifact_id


def _chunks(
    events: Generator[StreamResponse, None, None], builder: ResultBuilder, continued: bool
) -> Generator[str, None, None]:
    new_text = NewText(continued)
    with contextlib.closing(events):
        for event in events:
            builder.add(event)
            yield from new_text.of(event)
    yield from new_text.closing(builder.result().check())
