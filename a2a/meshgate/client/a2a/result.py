"""What came of a task."""

from dataclasses import dataclass
from typing import Any, Self

from msgspec import UNSET

from meshgate.client.files import File
from meshgate.errors import TaskFailed
from meshgate.wire import states
from meshgate.wire.a2a import Message, Part, Task, text_of


@dataclass(frozen=True, slots=True)
class Result:
    state: str
    parts: list[Part]  # the output; or, if there is none or a question is open, the status message
    task_id: str = ""
    context_id: str = ""
    status_text: str = ""  # the question, or why it failed
    task: Task | None = None  # None for a direct reply

    @classmethod
    def of(cls, answer: Task | Message) -> Self:
        if isinstance(answer, Message):
            return cls(states.COMPLETED, answer.parts, answer.task_id, answer.context_id)
        said = answer.status.message.parts if answer.status.message else []
        made = [part for artifact in answer.artifacts or () for part in artifact.parts]
        parts = (said or made) if answer.status.state in states.INTERRUPTED else (made or said)
        return cls(answer.status.state, parts, answer.id, answer.context_id, text_of(said), answer)

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def data(self) -> list[Any]:
        return [part.data for part in self.parts if part.data is not UNSET]

    @property
    def files(self) -> list[File]:
        return [File.from_part(part) for part in self.parts if part.raw is not None or part.url is not None]

    def check(self) -> Self:
        """Raises `TaskFailed` if the task failed, was rejected or was cancelled."""
        if self.state in states.UNSUCCESSFUL:
            reason = self.status_text or "no reason was given"
            raise TaskFailed(f"The task ended as {self.state}: {reason}", self.state, self)
        return self
