"""Finds a task's answer, wherever its agent put it."""

from collections.abc import Iterable
from itertools import groupby, takewhile

from msgspec.structs import replace

from meshgate.wire import states
from meshgate.wire.a2a import Artifact, Message, Part, Task, text_of
from meshgate.wire.fold import join_chunks

_SENTENCE_ENDS = (".", "!", "?", "…")


def visible(parts: list[Part]) -> list[Part]:
    """Without the reasoning and the tool calls that Google's ADK marks as such."""
    return [part for part in parts if not (part.metadata and _is_internal(part.metadata))]


def says_something(parts: list[Part]) -> bool:
    return any(part.text is None or part.text for part in visible(parts))


def answer(task: Task) -> list[Part]:
    """The artifacts, or the status message, or what the agent said after the caller's last message."""
    said = visible(task.status.message.parts) if task.status.message else []
    made = [part for artifact in task.artifacts or () for part in visible(artifact.parts)]
    if task.status.state == states.COMPLETED and says_something(made) and not text_of(made):
        return said + made  # the words that go with data or files
    places = (said, made) if task.status.state in states.INTERRUPTED else (made, said)
    found = next(filter(says_something, places), None)
    return found or (task.status.state in states.SETTLED and from_history(task)) or made


def from_history(task: Task) -> list[Part]:
    """Messages that share an id are the pieces of one."""
    latest = reversed(list(takewhile(lambda message: message.role != "ROLE_USER", reversed(task.history))))
    wholes = (merged(pieces).parts for _, pieces in groupby(latest, lambda one: one.message_id or id(one)))
    return [part for parts in wholes if says_something(parts) for part in visible(parts)]


def merged(pieces: Iterable[Message]) -> Message:
    """One message from those that were streamed in its place. They are mostly a model's tokens."""
    first, *rest = pieces
    parts, last_id = list(first.parts), first.message_id
    for piece in rest:
        new_sentence = text_of(parts[-1:]).endswith(_SENTENCE_ENDS) and text_of(piece.parts)[:1].isalpha()
        parts += [Part("\n")] * (new_sentence and piece.message_id != last_id) + piece.parts
        last_id = piece.message_id
    return replace(first, parts=joined(parts)) if rest else first


def joined(parts: list[Part]) -> list[Part]:
    """Most servers store each streamed chunk as a part. Joined, a task reads the same fetched as streamed."""
    return join_chunks([[part] for part in parts]) if len(parts) > 1 else parts


def tidied(task: Task) -> Task:
    """Joins each artifact's text, and sets apart artifacts that share an id, so that none is lost."""
    artifacts: dict[str, Artifact] = {}
    for number, artifact in enumerate(task.artifacts or ()):
        artifact.parts = joined(artifact.parts)
        if artifacts.get(artifact.artifact_id, artifact) != artifact:
            artifact.artifact_id += f"-{number}"
        artifacts[artifact.artifact_id] = artifact
    task.artifacts = task.artifacts and list(artifacts.values())
    return task


def _is_internal(metadata: dict[str, object]) -> bool:
    is_thought = metadata.get("adk_thought") is True or metadata.get("thought") is True
    is_tool_call = metadata.get("adk_type") in ("function_call", "function_response")
    return is_thought or (is_tool_call and not metadata.get("adk_is_long_running"))  # which is a question
