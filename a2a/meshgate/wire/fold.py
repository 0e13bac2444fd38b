"""A task is its events. This is the one place that turns them into its state."""

from itertools import groupby
from typing import Any

from msgspec.structs import replace

from meshgate.wire import states
from meshgate.wire.a2a import (
    TRACE_EXTENSION,
    Artifact,
    ArtifactUpdate,
    Message,
    Part,
    StreamResponse,
    Task,
    TaskStatus,
)

MAX_TRACE_EVENTS = 64


class Fold:
    """Takes events in order, each in constant time."""

    __slots__ = ("_artifacts", "_history", "_metadata", "context_id", "status", "task_id")

    def __init__(self) -> None:
        self.task_id = self.context_id = ""
        self.status = TaskStatus()
        self._history: list[Message] = []
        self._metadata: dict[str, Any] = {}
        self._artifacts: dict[str, tuple[Artifact, list[list[Part]]]] = {}

    def add(self, event: StreamResponse, timestamp: str = "") -> None:
        if chunk := event.artifact_update:
            self.task_id = chunk.task_id
            self._add_chunk(chunk)
        elif update := event.status_update:
            self.task_id, self.context_id = update.task_id, update.context_id or self.context_id
            self.status = update.status
            if update.metadata and TRACE_EXTENSION in update.metadata:
                trace = [*self._metadata.get(TRACE_EXTENSION, ()), update.metadata[TRACE_EXTENSION]]
                self._metadata[TRACE_EXTENSION] = trace[-MAX_TRACE_EVENTS:]
        elif message := event.message:
            self._add_message(message, timestamp)
        elif task := event.task:
            self.task_id, self.context_id, self.status = task.id, task.context_id, task.status
            self._history = list(task.history)
            self._metadata = dict(task.metadata or {})
            self._artifacts.update({one.artifact_id: (one, [one.parts]) for one in task.artifacts or ()})

    def task(self, history_length: int | None = None) -> Task:
        history = self._history if history_length is None else self._history[-history_length:]
        artifacts = [
            first if len(chunks) == 1 else replace(first, parts=join_chunks(chunks))
            for first, chunks in self._artifacts.values()
        ]
        return Task(
            self.task_id,
            self.status,
            self.context_id,
            artifacts or None,
            [] if history_length == 0 else list(history),
            dict(self._metadata) or None,
        )

    def _add_chunk(self, chunk: ArtifactUpdate) -> None:
        artifact = chunk.artifact
        if chunk.append and artifact.artifact_id in self._artifacts:
            self._artifacts[artifact.artifact_id][1].append(artifact.parts)
        else:
            self._artifacts[artifact.artifact_id] = (artifact, [artifact.parts])

    def _add_message(self, message: Message, timestamp: str) -> None:
        """A caller's message submits the task. The question that it answers joins the history."""
        if self.status.message and self.status.state in states.INTERRUPTED:
            self._history.append(self.status.message)
        self._history.append(message)
        self.task_id, self.context_id = message.task_id, message.context_id
        self.status = TaskStatus(states.SUBMITTED, None, timestamp)


def join_chunks(chunks: list[list[Part]]) -> list[Part]:
    """Streamed text becomes one part, with nothing between its chunks."""
    parts: list[Part] = []
    for media_type, run in groupby(chunks, _text_type):
        if media_type is None:
            parts.extend(part for chunk in run for part in chunk)
        elif text := "".join([chunk[0].text or "" for chunk in run]):
            parts.append(Part(text, media_type=media_type))
    return parts or chunks[0]


def _text_type(chunk: list[Part]) -> str | None:
    """The media type of a chunk that is nothing but text."""
    if len(chunk) == 1 and (part := chunk[0]).text is not None and not part.metadata and not part.filename:
        return part.media_type
    return None
